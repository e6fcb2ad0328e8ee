"""No key's requests can make a backend worse for other keys."""

import pytest

from gateway.config.settings import BreakerSettings
from gateway.routing.breaker import CANARY_BURST, CANARY_GAP_S, Breaker
from tests.support import media
from tests.support.faults import NEVER, SECOND, fails, hangs, served_by, states
from tests.support.media import part, user
from tests.support.stand_in import StandIn, delta, error_response, stream_response

NO_IMAGES = "At most 0 image(s) may be provided in one prompt."


def canaries(backend):
    return sum("Count to five" in str(body.get("messages")) for body in backend.requests)


def only_when(backend, word, answer):
    """Answer requests that hold the word in this way, and all others as usual."""

    async def choose(request):
        if word in await request.text():
            return await answer(request)
        return await backend._reply(request, await request.json(), 1)

    backend.answer = choose


def test_repeated_output_reaches_the_user_who_asked_for_it(start):
    backend = StandIn()
    gateway = start(backend, (StandIn(), SECOND))
    for text in ("!" * 300, "!" * 40, "<unk>" * 20):
        asked = {"enable_thinking": False, "vllm_xargs": {"reply": text}}
        events = gateway.chat(stream=True, **asked).events
        assert "".join(e["choices"][0]["delta"].get("content", "") for e in events) == text
        assert gateway.chat(**asked).json["choices"][0]["message"]["content"] == text
    assert states(gateway) == {"a": "up", "b": "up"}
    assert canaries(backend) >= 1


@pytest.mark.parametrize("token", ["!", "<unk>"])
def test_a_backend_that_repeats_a_token_to_a_canary_too_is_failing(start, token):
    broken = StandIn()
    gateway = start(broken, (StandIn(), SECOND))

    async def repeats(request):
        count = (await request.json()).get("max_tokens", 300)
        return await stream_response(request, [delta("length", content=token * count)])

    broken.answer = repeats
    assert served_by(gateway.chat()) == "b"
    assert states(gateway) == {"a": "failing", "b": "up"}


def test_clients_cause_a_bounded_number_of_canaries():
    breaker, sent = Breaker(BreakerSettings()), 0
    for tick in range(600):
        breaker.suspect() if tick % 2 else breaker.failed()
        if breaker.needs_canary(now := tick / 10):
            breaker.record_canary(now, passed=True)
            sent += 1
    assert sent == CANARY_BURST + 59 // CANARY_GAP_S


def test_timeouts_that_a_request_causes_open_no_breaker(start):
    backend = StandIn()
    gateway = start(backend, timeouts=NEVER | {"first_token_s": 0.1}, breaker={"failures": 1})
    only_when(backend, "poison", hangs)
    assert gateway.chat(user(text="poison"), stream=True).status == 504
    assert canaries(backend) == 1
    assert states(gateway) == {"a": "up"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"guided_regex": NO_IMAGES}, NO_IMAGES),
        ({"stop": "x is not a multimodal model"}, "'x is not a multimodal model' is invalid"),
        ({"chat_template": "{{ raise_exception('At most ' ~ 0 ~ ...) }}"}, NO_IMAGES),
        ({"user": "This model's maximum context length is 9 tokens"}, None),
        ({"mm_processor_kwargs": {"x": 1}}, "Invalid or unsupported audio file"),
    ],
)
def test_an_error_that_the_request_worded_teaches_nothing(start, fields, message):
    backend = StandIn()
    gateway = start(backend)
    before = gateway.send("/v1/gateway/backends").json["backends"][0]
    backend.answer = fails(400, message or fields["user"])
    assert gateway.chat(**fields).status == 400
    backend.answer = None
    after = gateway.send("/v1/gateway/backends").json["backends"][0]
    assert after == before
    assert served_by(gateway.chat(user(part("image", media.image())))) == "a"


def test_a_budget_that_is_refused_for_its_value_leaves_others_theirs(start):
    backend = StandIn(parsers=True)
    gateway = start(backend)

    async def refuses(request):
        message = "`thinking_token_budget` must be a non-negative integer or -1 for unlimited."
        return error_response(400, message, "thinking_token_budget")

    only_when(backend, "poison", refuses)
    gateway.chat(user(text="poison"), thinking_token_budget=5)
    gateway.chat(thinking_token_budget=5)
    assert "thinking_token_budget" in backend.requests[-1]
