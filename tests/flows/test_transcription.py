"""What the transcription flow does with pieces that fail, wait or cost tokens."""

import json

import pytest
from aiohttp import web

from tests.support.faults import Held, held_stream
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.speech import Listener, is_transcription, talk, words, words_in

NO_DISK = {"cache": {"disk_bytes": 0}}
SHORT_PIECES = NO_DISK | {"speech": {"segment_s": 4}}
ONE_SLOT = {"max_audio_s": 4, "limits": {"audio": 1}}


class Filtering(Listener):
    """Ends the piece that holds the word w2 early. It keeps the usage of every reply."""

    def __init__(self, reason="content_filter"):
        super().__init__()
        self.reason, self.usages = reason, []

    async def _reply(self, request, body, prompt_tokens):
        if is_transcription(body) and "w2" in words_in(self.seen[0].samples) and self.reason:
            choice = {"index": 0, "message": {"content": None}, "finish_reason": self.reason}
            return web.json_response({"choices": [choice]})
        reply = await super()._reply(request, body, prompt_tokens)
        self.usages.append(json.loads(reply.body)["usage"])
        return reply


def transcribe(gateway, sound, **fields):
    return gateway.form("/v1/audio/transcriptions", ("file", ("a.wav", sound)), *fields.items())


@pytest.mark.parametrize("reason", ["content_filter", "something_new"])
def test_a_piece_that_the_backend_ends_early_is_named_in_a_note(start, reason):
    reply = transcribe(start(Filtering(reason), media=SHORT_PIECES), talk(6))
    assert "w2" not in reply.json["text"]
    assert "w5" in reply.json["text"]
    assert f"is incomplete or missing: the backend ended it with '{reason}'" in reply.notes


def test_a_filtered_recording_is_not_called_silent(start):
    reply = transcribe(
        start(Filtering(), media=SHORT_PIECES), talk(1, first=2), response_format="srt"
    )
    assert "content_filter" in reply.headers["x-gateway-notes"]
    assert "No speech" not in reply.headers["x-gateway-notes"]


def test_in_chat_the_gap_is_shown_to_the_client_and_the_model_on_every_turn(start):
    backend = Filtering()
    gateway = start((backend, ONE_SLOT), media=NO_DISK)
    for _ in range(2):
        notes = gateway.chat(user(part("audio", talk(6)))).json["gateway"]["notes"]
        (gap,) = (note for note in notes if "content_filter" in note)
        assert gap.startswith("messages[0].content[0]: The transcript of")
        assert "could not be transcribed" in json.dumps(backend.requests[-1])


def test_usage_is_the_sum_over_every_model_call(start):
    backend = Filtering(reason=None)
    gateway, podcast = start((backend, ONE_SLOT), media=NO_DISK), user(part("audio", talk(6)))
    backend.usages.clear()
    usage = gateway.chat(podcast).json["usage"]
    assert len(backend.usages) > 2
    assert usage == {key: sum(each[key] for each in backend.usages) for key in usage}
    # The transcript is cached now, so the answer is the only call.
    assert gateway.chat(podcast).json["usage"] == backend.usages[-1]


@pytest.fixture
def full(start, threads):
    """A gateway whose one slot is taken, and whose heartbeat is far quicker than its queue."""
    backend = Listener()
    gateway = start(
        (backend, ONE_SLOT | {"max_in_flight": 1}),
        routing={"queue_s": 3},
        timeouts={"keep_alive_s": 0.0001},  # to find any moment in which one could slip out
    )
    # Starts the workers and fills the cache, so that a busy machine cannot use up queue_s.
    # Another key does so, since its transcript is not shared.
    assert transcribe(gateway.with_key("other"), talk(4)).json["text"] == words(4)
    assert gateway.plan(user(part("audio", talk(4)))).status == 200
    backend.answer = held = Held()
    threads.submit(held_stream, gateway)
    wait_until(lambda: held.running)
    yield gateway
    held.free = True


def test_a_streamed_transcription_on_a_full_fleet_is_a_503(full):
    reply = transcribe(full, talk(4), stream="true")
    assert reply.error == (503, "unavailable", None)
    assert "retry-after" in reply.headers


def test_so_is_a_streamed_chat_whose_speech_must_be_transcribed_first(full):
    assert full.chat(user(part("audio", talk(4))), stream=True).error == (503, "unavailable", None)
