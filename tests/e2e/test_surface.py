"""Which routes exist, how they are described, and which other sites may call them."""

import pytest
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openapi_spec_validator import validate

from gateway.api.app import ROUTES
from gateway.chat.wishes import Wishes
from gateway.validation import keys_of
from tests.support import media
from tests.support.media import part, user
from tests.support.schemas import DESCRIPTION, check
from tests.support.stand_in import StandIn


def test_the_description_is_valid_and_has_every_route_and_wish(gateway):
    served = gateway.send("/openapi.json").json
    validate(served)
    described = {
        f"{method.upper()} {path}"
        for path, methods in served["paths"].items()
        for method in methods.keys() - {"parameters"}
    }
    assert described == {line.replace(":path", "") for line in ROUTES} | {
        "GET /health",
        "GET /ready",
    }

    def keys(schema):
        for name, inner in schema.get("properties", {}).items():
            yield from ((name,), *((name, *rest) for rest in keys(inner)))

    assert set(keys(DESCRIPTION["components"]["schemas"]["Wishes"])) == set(keys_of(Wishes))


def test_real_requests_and_replies_match_the_description_and_the_sdk(gateway, backend):
    parts = (
        part("video", media.video(sound="tones")),
        part("image", media.image()),
        media.file(b"a", "a.txt"),
    )
    body = check({"model": "omni", "messages": [user(*parts)], "n": 2}, "ChatRequest")
    check(gateway.send("/v1/chat/completions", body).json, "ChatCompletion", ChatCompletion)
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in gateway.send("/v1/chat/completions", streamed).events:
        check(chunk, "ChatChunk", ChatCompletionChunk)
    check(gateway.send("/v1/gateway/plan?filmstrip=true", body).json, "Plan")
    check(gateway.send("/v1/gateway/backends").json, "Fleet")
    check(gateway.send("/ready").json, "Ready")
    check(gateway.chat(model="none").json, "Error")


def test_a_models_name_may_hold_slashes(start):
    name = "nvidia/Nemotron 3/omni"
    gateway = start(StandIn(model=name))
    with gateway.sdk() as sdk:
        assert sdk.models.retrieve(name) == sdk.models.list().data[0]
    assert (
        check(gateway.send(f"/v1/models/{name.replace(' ', '%20')}").json, "Model", Model)["id"]
        == name
    )
    assert gateway.send("/v1/models/nvidia").error == (404, "model_not_found", "model")


@pytest.mark.parametrize(
    "path",
    [
        "/tokenize",
        "/version",
        "/v1/embeddings",
        "/v1/load_lora_adapter",
        "/v1/models/../../tokenize",
        "/v1/chat/completions/render",
        "/static/../app.py",
        "/static/%2e%2e/openapi.yaml",
    ],
)
@pytest.mark.parametrize("body", [None, {"model": "omni", "prompt": "a"}])
def test_no_other_route_reaches_a_backend_or_a_file(gateway, backend, path, body):
    before = len(backend.requests)
    reply = gateway.send(path, body)
    assert (reply.status in (404, 405), "error" in reply.json) == (True, True)
    assert len(backend.requests) == before


def preflight(gateway, origin):
    asked = {
        "access-control-request-method": "DELETE",
        "access-control-request-headers": "authorization",
    }
    return gateway.send("/v1/files/a", headers=asked | {"origin": origin}, method="OPTIONS")


def test_only_the_origins_that_are_listed_may_call(gateway, start):
    site, allow = "https://chat.example.com", "access-control-allow-origin"
    assert allow not in preflight(gateway, site).headers
    listed = start(StandIn(), server={"cors_origins": ["HTTPS://Chat.example.com:443/"]})
    assert preflight(listed, site).headers[allow] == site
    assert allow not in preflight(listed, "https://example.com").headers
    for body in ({"messages": [user()], "stream": True}, {}):
        headers = listed.send("/v1/chat/completions", body, {"origin": site}).headers
        assert headers[allow] == site
        assert "x-gateway-backend" in headers["access-control-expose-headers"]


def test_a_plan_says_why_each_backend_won_or_lost(start):
    entries = [(StandIn(), keys) for keys in ({"max_frames": 2}, {}, {"limits": {"video": 0}})]
    plan = start(*entries).plan(user(part("video", media.video()))).json
    assert {each["backend"]: each["why"] for each in plan["candidates"]} == {
        "a": "It would lose more of the request.",
        "b": "It loses least of the request.",
    }
    assert [(each["backend"], "limit is 0" in each["why"]) for each in plan["refused"]] == [
        ("c", True)
    ]


def test_a_filmstrip_shows_what_the_model_gets_and_what_was_saved(gateway):
    body = {"model": "omni", "messages": [user(part("video", media.video(12)))]}
    whole = gateway.send("/v1/gateway/plan", body | {"gateway": {"video": {"prune": False}}}).json
    thinned = body | {"gateway": {"video": {"max_frames": 8}}}
    plan = gateway.send("/v1/gateway/plan?filmstrip=true", thinned).json
    (video,) = plan["media"]
    kept = [frame["time_s"] for frame in video["filmstrip"] if frame["fate"] == "kept"]
    assert (kept, len(video["filmstrip"])) == (video["timestamps_s"], video["scanned_frames"])
    assert plan["media_tokens"] < plan["tokens_before"] == whole["media_tokens"]
