"""A stand-in that takes part in a search, and says what it really sees of each window."""

import asyncio
import json
from dataclasses import dataclass

from tests.support import media
from tests.support.speech import Listener, is_transcription
from tests.support.stand_in import error_response

SEARCH = {"video": {"search": True}}


def long_video(seconds=300, fps=2):
    """Each frame shows its own number, modulo 1,024."""
    return media.video(seconds, fps=fps, size=(96, 54), options=(("g", "20"),))


def spans(*pairs):
    return json.dumps({"spans": [{"start_s": start, "end_s": end} for start, end in pairs]})


def examined(reply):
    assert reply.status == 200, reply.data
    return [(s["start_s"], s["end_s"]) for s in reply.json["gateway"]["search"]["spans"]]


@dataclass
class Call:
    step: str
    body: dict
    seen: list
    prompt_tokens: int

    @property
    def text(self):
        contents = (message["content"] or "" for message in self.body["messages"])
        return "\n".join(
            content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            for content in contents
        )

    @property
    def kinds(self):
        return [item.kind for item in self.seen]

    @property
    def video(self):
        return next(item for item in self.seen if item.kind == "video")


def _step_of(body):
    if is_transcription(body):
        return "transcript"
    if (body.get("response_format") or {}).get("json_schema", {}).get("name") == "spans":
        return "spans"
    parts = body["messages"][0]["content"]
    texts = [part.get("text", "") for part in parts] if isinstance(parts, list) else []
    return "window" if any("one part of a longer video" in text for text in texts) else "answer"


class Searcher(Listener):
    def __init__(self, **options):
        super().__init__(**options)
        self.reset()

    def reset(self):
        self.calls = []
        self.answer = None
        self.names = spans((100, 120))
        self.says = lambda call: f"Frame {media.number_on(call.video.pictures[0])} is first."
        self.refuses = lambda call: False
        self.holds = lambda call: False  # for as long as this is true

    def made(self, step):
        return [call for call in self.calls if call.step == step]

    async def _reply(self, request, body, prompt_tokens):
        call = Call(_step_of(body), body, self.seen, prompt_tokens)
        self.calls.append(call)
        while self.holds(call):  # noqa: ASYNC110  the test changes it from another thread
            await asyncio.sleep(0.01)
        if self.refuses(call):
            return error_response(400, "Not this one.")
        if call.step in ("spans", "window"):
            text = self.names if call.step == "spans" else self.says(call)
            body = body | {"vllm_xargs": {"reply": text}}
        self.seen = call.seen
        return await super()._reply(request, body, prompt_tokens)
