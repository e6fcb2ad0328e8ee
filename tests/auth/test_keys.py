"""API keys: who gets in, to which models, and how much."""

import json
import re
import socket
from contextlib import ExitStack

import openai
import pytest
from fastapi.routing import APIRoute

from gateway.server.app import ROUTES
from tests.support import media
from tests.support.commands import COMMAND, run
from tests.support.faults import Held, connect, fails, head_of, open_request, streams
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.speech import talk
from tests.support.stand_in import StandIn, delta

GUARDED = [
    f"{method} {route.path}"
    for route in ROUTES
    if isinstance(route, APIRoute) and route.path not in ("/health", "/ready")
    for method in route.methods
]
SECRET = "sk-alice-0123456789"
BACKEND_KEY = "sk-backend/secret"


def alice(**limits):
    return [{"name": "alice", "key": SECRET, **limits}]


@pytest.fixture(scope="module")
def guarded(module_start):
    keys = [
        *alice(),
        {"name": "bob", "key": "bob", "models": ["quick"], "metrics": False},
        {"name": "carol", "key": "carol", "models": ["quick", "other"]},
        {"name": "scraper", "key": "scraper", "models": []},
    ]
    aliases = [{"name": "quick", "model": "omni", "thinking": False}]
    return module_start(StandIn(), StandIn(model="other"), keys=keys, aliases=aliases)


@pytest.mark.parametrize("line", [*GUARDED, "GET /openapi.json", "GET /nowhere", "GET //health"])
@pytest.mark.parametrize(
    "given", [None, "Bearer", f"Bearer {SECRET}x", "Bearer \xff", "Basic YTpi"]
)
def test_every_route_needs_a_key(guarded, line, given):
    method, path = re.sub(r"\{.*?\}", "a", line).split()
    reply = guarded.send(path, headers={"authorization": given} if given else {}, method=method)
    assert reply.error == (401, "invalid_api_key", None)
    assert reply.headers["www-authenticate"] == "Bearer"
    assert SECRET not in reply.data.decode()


def test_probes_and_pages_are_open_but_name_no_backend(guarded):
    assert all(
        map(guarded.answers, ("/health", "/ready", "/", "/docs", "/static/playground/main.js"))
    )
    assert guarded.send("/ready").json == {"ready": True}
    assert guarded.with_key(SECRET).send("/ready").json["backends"] == {"a": "up", "b": "up"}


def test_a_key_is_checked_before_the_body_is_asked_for(guarded):
    with connect(guarded) as client:
        client.sendall(head_of(10**9, "expect: 100-continue"))
        assert client.recv(4096).startswith(b"HTTP/1.1 401")


def test_a_refusal_reaches_a_client_that_sends_its_whole_body_first(guarded):
    assert guarded.send("/v1/files", bytes(50_000_000)).status == 401


def test_the_sdk_raises_its_own_errors(guarded):
    ask = {"model": "omni", "messages": [user()]}
    with guarded.sdk("wrong") as sdk, pytest.raises(openai.AuthenticationError):
        sdk.models.list()
    with guarded.sdk("bob") as sdk, pytest.raises(openai.PermissionDeniedError):
        sdk.chat.completions.create(**ask)
    with guarded.sdk(SECRET) as sdk:
        assert sdk.chat.completions.create(**ask).choices[0].message.content == "Hello."


@pytest.mark.parametrize("model", ["omni", "other", "unserved"])
def test_no_route_reaches_a_model_that_the_key_lacks(guarded, model):
    bob = guarded.with_key("bob")
    replies = [
        bob.chat(model=model),
        bob.plan(model=model),
        bob.send("/v1/completions", {"model": model, "prompt": "a"}),
        bob.send("/v1/responses", {"model": model, "input": "a"}),
        bob.form("/v1/audio/transcriptions", ("model", model), ("file", ("a.wav", talk(2)))),
        bob.send(f"/v1/models/{model}"),
    ]
    assert {reply.error for reply in replies} == {(403, "model_not_allowed", "model")}


def test_a_key_sees_only_its_own_models_and_need_not_name_its_only_one(guarded):
    bob, scraper = guarded.with_key("bob"), guarded.with_key("scraper")
    assert [model["id"] for model in bob.send("/v1/models").json["data"]] == ["quick"]
    assert [each["name"] for each in bob.send("/v1/gateway/backends").json["backends"]] == ["a"]
    assert bob.chat().json["gateway"]["backend"] == "a"
    voice = ("model", "whisper-1"), ("file", ("a.wav", talk(2)))
    assert "quick was used" in bob.form("/v1/audio/transcriptions", *voice).notes
    assert guarded.with_key("carol").chat().error == (400, "invalid_request", "model")
    assert scraper.chat().status == 403
    assert scraper.send("/metrics").status == 200
    assert bob.send("/metrics").error == (403, "permission_denied", None)


def test_requests_are_limited_with_openais_headers(start):
    client = start(StandIn(), keys=alice(requests_per_minute=2)).with_key(SECRET)
    replies = [client.chat(stream=True), client.chat(), client.chat()]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "0", "0"]
    headers = replies[2].headers
    assert replies[2].error == (429, "rate_limit_exceeded", None)
    assert headers["x-ratelimit-limit-requests"] == "2"
    assert 0 < int(headers["retry-after"]) <= 30
    assert re.fullmatch(r"(1m)?[\d.]+s", headers["x-ratelimit-reset-requests"])
    assert all(map(client.answers, ("/v1/models", "/v1/gateway/backends", "/metrics")))


def test_media_counts_as_tokens_and_is_refused_before_the_backend(start):
    backend = StandIn()
    client = start(backend, keys=alice(tokens_per_minute=1400)).with_key(SECRET)
    clip, long = user(part("video", media.video())), user(part("video", media.video(12)))
    hopeless = client.chat(long)
    assert hopeless.status == 429
    assert hopeless.headers["x-should-retry"] == "false"
    first = client.chat(clip)
    left = int(first.headers["x-ratelimit-remaining-tokens"])
    assert (
        1400 - first.json["usage"]["total_tokens"] <= left < first.json["gateway"]["media_tokens"]
    )
    sent = len(backend.requests)
    second = client.chat(clip)
    assert second.status == 429
    assert "retry-after" in second.headers
    assert len(backend.requests) == sent
    assert client.chat().status == 200


def test_an_answer_is_charged_even_if_the_client_leaves_before_its_usage(start):
    backend = StandIn()
    gateway = start(backend, keys=alice(tokens_per_minute=100))
    backend.answer = streams(*(delta(content=f"word {n} ") for n in range(500)), "hang")
    with open_request(gateway, SECRET, stream=True) as client, client.makefile("rb") as lines:
        next(line for line in lines if b"499" in line and b"word" in line)
    wait_until(lambda: gateway.with_key(SECRET).metric("key_tokens_total", key="alice") > 500)
    refused = gateway.with_key(SECRET).chat()
    assert refused.status == 429
    assert refused.headers["x-ratelimit-remaining-tokens"] == "0"


def test_a_request_that_no_backend_answers_costs_no_tokens(start):
    backend = StandIn()
    client = start(backend, keys=alice(tokens_per_minute=100)).with_key(SECRET)
    backend.answer = fails(500)
    reply = client.chat()
    assert reply.status == 502
    assert reply.headers["x-ratelimit-remaining-tokens"] == "100"


def test_a_transcript_that_has_begun_is_finished_and_charged(start):
    speech = {"speech": {"segment_s": 5}}
    client = start(StandIn(), keys=alice(tokens_per_minute=200), media=speech).with_key(SECRET)
    assert client.form("/v1/audio/transcriptions", ("file", ("a.wav", talk(60)))).status == 200
    assert client.metric("tokens_total", modality="audio") > 700
    assert client.send("/v1/chat/completions", b"{ never read").status == 429
    assert client.plan().status == 200
    assert client.send("/v1/files").status == 200


def test_concurrency_counts_bodies_that_are_arriving_and_frees_however_they_end(start):
    backend = StandIn()
    gateway = start(backend, keys=[*alice(max_concurrent=2), {"name": "bob", "key": "bob"}])
    client, backend.answer = gateway.with_key(SECRET), Held()
    with ExitStack() as stack:
        stack.enter_context(open_request(gateway, SECRET, stream=True))
        stack.enter_context(connect(gateway)).sendall(head_of(9, f"authorization: Bearer {SECRET}"))
        wait_until(lambda: client.metric("requests_running") == 2)
        assert "keys.max_concurrent" in client.plan().json["error"]["message"]
        assert gateway.with_key("bob").plan().status == 200
    wait_until(lambda: client.metric("requests_running") == 0)
    assert [client.send("/v1/chat/completions", b"{").status for _ in range(3)] == [400] * 3


@pytest.mark.parametrize("how", [400, 500, "stream"])
def test_keys_stay_on_their_own_side(start, caplog, how):
    backend = StandIn(api_key=BACKEND_KEY)
    client = start((backend, {"api_key": BACKEND_KEY}), keys=alice()).with_key(SECRET)
    quote = f"You sent Bearer {BACKEND_KEY}"
    in_stream = json.dumps({"error": {"message": quote}}).replace("/", "\\/")
    backend.answer = streams(in_stream) if how == "stream" else fails(how, quote)
    seen = client.chat(stream=True).data.decode() + client.send("/metrics").data.decode()
    assert "You sent Bearer [key]" in seen
    assert not any(secret in seen + caplog.text for secret in (BACKEND_KEY, SECRET))
    assert SECRET not in str(backend.headers)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"host": "evil.example", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "notlan.example"}, 403),
        ({"host": "LOCALHOST:80", "origin": "http://localhost:80"}, 200),
        ({"host": "[::1]:8080"}, 200),
        ({"host": "192.168.1.9:8080"}, 200),
        ({"host": socket.gethostname()}, 200),
        ({"host": "gateway:8080"}, 200),
        ({"host": "a.lan.example."}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "https://chat.example", "sec-fetch-site": "cross-site"}, 200),
    ],
)
def test_with_no_key_only_the_users_own_pages_and_names_get_in(keyless, headers, status):
    assert keyless.send("/v1/chat/completions", {"messages": [user()]}, headers).status == status
    assert ("backends" in keyless.send("/ready", headers=headers).json) == (status == 200)


@pytest.fixture(scope="module")
def keyless(module_start):
    hosts = ["Gateway:8080", "*.lan.example"]
    return module_start(
        StandIn(), server={"allowed_hosts": hosts, "cors_origins": ["https://chat.example"]}
    )


def test_with_a_key_any_host_will_do_and_a_listed_page_can_read_a_refusal(start):
    site = "https://chat.example"
    gateway = start(StandIn(), keys=alice(), server={"cors_origins": [site]})
    assert gateway.with_key(SECRET).send("/v1/models", headers={"host": "a.example"}).status == 200
    asked = {"origin": site, "access-control-request-method": "POST"}
    assert gateway.send("/v1/responses", headers=asked, method="OPTIONS").status == 200
    refused = gateway.send("/v1/models", headers={"origin": site})
    assert refused.status == 401
    assert refused.headers["access-control-allow-origin"] == site


def test_listening_beyond_loopback_needs_a_key_or_the_flag():
    done = run(COMMAND, "serve", "--backend=http://127.0.0.1:9", "--host=0.0.0.0", "--port=0")
    assert done.returncode == 2
    assert "--allow-anonymous" in done.stderr


def test_ask_says_what_is_wrong_with_its_key(guarded):
    ask = COMMAND, "ask", f"--url={guarded.url}", "--model=omni", "Hi"
    assert "needs an API key" in run(*ask).stderr
    assert "may not use the model" in run(*ask, "--api-key=bob").stderr
    assert run(*ask, env={"OMNI_GATEWAY_API_KEY": SECRET}).stdout == "Hello.\n"


def test_a_key_that_the_command_makes_works_by_its_hash(launch, stand_ins):
    made = run(COMMAND, "key", "dana")
    secret, (name, value) = made.stdout.strip(), made.stderr.split()[-1].split("=", 1)
    assert secret not in made.stderr
    gateway = launch(backends=stand_ins()[1], env={name: value})
    statuses = [gateway.with_key(key).chat().status for key in (secret, value.partition("=")[2])]
    assert statuses == [200, 401]
