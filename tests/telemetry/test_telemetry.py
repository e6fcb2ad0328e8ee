"""Metrics, the request log and traces."""

import json
import subprocess
import uuid

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.telemetry.log import MAX_LINES, AsyncLogWriter
from tests.support import media
from tests.support.faults import SECOND, Held, fails, held_stream, open_request, states
from tests.support.media import part, user
from tests.support.serving import WebServer, wait_until
from tests.support.stand_in import StandIn

TRACE, PARENT = uuid.uuid4().hex, "00f067aa0ba902b7"
CONTEXT = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b"}
CALL = "<tool_call>\n<function=add>\n<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]


def test_metrics_agree_with_the_plan_and_the_usage(start):
    gateway = start(StandIn(), media={"cache": {"disk_bytes": 0}})
    message = user(part("video", media.video(12, sound="tones")), part("image", media.image()))
    fields = {"gateway": {"video": {"max_frames": 8}}}
    usage = gateway.chat(message, **fields).json["usage"]
    lookups = [gateway.metric("cache_lookups_total", result=r) for r in ("hit", "miss")]
    gateway.chat(message, stream=True, **fields)
    assert [gateway.metric("cache_lookups_total", result=r) for r in ("hit", "miss")] == [
        sum(lookups) + lookups[0],
        lookups[1],
    ]
    plan = gateway.plan(message, **fields).json
    expected = {each["kind"]: each["tokens"] for each in plan["media"]}
    expected["text"] = usage["prompt_tokens"] - plan["media_tokens"]
    expected["output"] = usage["completion_tokens"]
    assert {m: gateway.metric("tokens_total", modality=m) / 2 for m in expected} == expected
    saved = plan["tokens_before"] - plan["media_tokens"]
    assert gateway.metric("tokens_saved_total") == 2 * saved > 0
    frames = [gateway.metric("video_frames_total", fate=f) for f in ("kept", "thinned", "still")]
    assert frames == [16, 32, 0]
    for stage, count in ("read", 3), ("probe", 3), ("analyse", 3), ("render", 2), ("backend", 2):
        assert gateway.metric("stage_seconds_count", stage=stage) == count
    assert gateway.metric("first_token_seconds_count", backend="a") == 1


@pytest.mark.parametrize(
    ("parsers", "raw", "fields", "kinds"),
    [
        (True, "Hm.</think>Hi", {}, []),
        (False, "Hm.</think>Hi", {}, ["thought_parsed"]),
        (False, f"Hm.</think>{CALL}", {}, ["call_parsed", "thought_parsed"]),
        (True, f"Hm.</think>{CALL}", {}, ["call_arguments"]),
        (True, f"Hm. {CALL}", {}, ["call_in_thought", "call_parsed"]),
        (False, f"</think>{CALL[:30]}", {}, ["call_cut"]),
        (
            False,
            f"</think>{CALL * 2}",
            {"parallel_tool_calls": False},
            ["call_dropped", "call_parsed"],
        ),
    ],
)
def test_repairs_are_counted_by_kind(start, parsers, raw, fields, kinds):
    gateway = start(StandIn(parsers=parsers))
    developer = {"role": "developer", "content": "Be brief."}
    gateway.chat(developer, user(), tools=TOOLS, vllm_xargs={"reply": raw}, **fields)
    kinds = [*kinds, "developer_role"]
    assert [gateway.metric("repairs_total", kind=kind) for kind in kinds] == [1] * len(kinds)
    assert gateway.metric("repairs_total") == len(kinds)


def test_gauges_follow_the_queue_and_the_backends_even_when_the_gateway_is_full(start, threads):
    backend, timeouts = StandIn(), {"health_interval_s": 0.02}
    gateway = start((backend, {"max_in_flight": 1}), server={"max_requests": 3}, timeouts=timeouts)
    backend.answer = Held()
    replies = [threads.submit(held_stream, gateway) for _ in range(3)]
    wait_until(lambda: gateway.metric("queue_depth", queue="backend") == 2)
    assert gateway.metric("backend_in_flight") == 1
    assert gateway.chat().status == 503
    backend.answer.free, backend.healthy = True, False
    assert [reply.result() for reply in replies] == ["One two."] * 3
    wait_until(lambda: states(gateway) == {"a": "down"})
    assert [gateway.metric("backend_state", state=state) for state in ("up", "down")] == [0, 1]


def test_each_request_has_one_line_and_none_holds_the_users_words(launch, stand_ins):
    backend, entries = stand_ins()
    gateway = launch(backends=entries, keys=[{"name": "alice", "key": "PRIVATE-key"}])
    client, picture = gateway.with_key("PRIVATE-key"), media.file(media.image(), "PRIVATE.png")
    text = {"type": "text", "text": "PRIVATE"}
    served = client.chat(user(picture, text), stream=True, vllm_xargs={"reply": "PRIVATE"})
    client.chat(model="PRIVATE")
    client.send("/v1/files/PRIVATE?after=PRIVATE")
    client.send("/PRIVATE")
    gateway.with_key("PRIVATE-wrong").chat()
    assert "PRIVATE" not in client.send("/metrics").data.decode()
    assert gateway.answers("/health")
    backend.answer = Held()
    with open_request(gateway, "PRIVATE-key"):
        wait_until(lambda: backend.running)
    wait_until(lambda: len(gateway.lines) == 6)
    assert [(line["route"], line["status"], line.get("error")) for line in gateway.lines] == [
        ("/v1/chat/completions", 200, None),
        ("/v1/chat/completions", 404, "model_not_found"),
        ("/v1/files/{file_id}", 404, "file_not_found"),
        ("other", 404, "unknown_route"),
        ("other", 401, "invalid_api_key"),
        ("/v1/chat/completions", 499, "client_left"),
    ]
    line = gateway.lines[0]
    assert line["request_id"] == served.headers["x-request-id"]
    assert line["key"] == "alice"
    assert line["tokens"]["image"] == int(served.headers["x-gateway-media-tokens"])
    assert 0 < line["first_token_s"] <= line["duration_s"]
    assert "PRIVATE" not in json.dumps(gateway.lines) + gateway.log


def test_a_log_that_nobody_reads_stops_nothing(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], stdout=subprocess.PIPE)
    assert {gateway.chat().status for _ in range(400)} == {200}
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0


def test_lines_that_cannot_be_written_are_bounded_and_counted():
    with subprocess.Popen(["sleep", "600"], stdin=subprocess.PIPE) as reader:
        writer = AsyncLogWriter(reader.stdin.fileno())
        for _ in range(3 * MAX_LINES):
            writer.put(b"a" * 100 + b"\n")
        assert writer.dropped > MAX_LINES
        reader.kill()
        writer.close()


def test_with_traces_off_a_valid_context_is_passed_on(gateway, backend):
    body = {"model": "omni", "messages": [user()]}
    gateway.send("/v1/chat/completions", body, CONTEXT)
    assert {name: backend.headers[name] for name in CONTEXT} == CONTEXT
    gateway.send("/v1/chat/completions", body, CONTEXT | {"traceparent": "00-a-b-c"})
    assert not CONTEXT.keys() & {name.lower() for name in backend.headers}


def test_spans_reach_a_collector_and_the_backend_continues_the_trace(start, monkeypatch, request):
    spans, bodies = [], []

    async def collect(post):
        bodies.append(await post.read())
        for resource in ExportTraceServiceRequest.FromString(bodies[-1]).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    collector = WebServer([web.post("/v1/traces", collect)]).start()
    request.addfinalizer(collector.stop)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    broken, healthy = StandIn(), StandIn()
    gateway = start(broken, (healthy, SECOND), telemetry={"traces": True, "request_log": False})
    broken.answer = fails(500)
    message = user(part("image", media.image()), {"type": "text", "text": "PRIVATE"})
    body = {"messages": [message], "max_tokens": 50}
    usage = gateway.send("/v1/chat/completions", body, CONTEXT).json["usage"]
    (root,) = wait_until(lambda: [s for s in spans if s.name == "POST /v1/chat/completions"])
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert {span.parent_span_id.hex() for span in spans} == {PARENT, root.span_id.hex()}
    assert {"read", "probe", "analyse", "queue", "render"} <= {span.name for span in spans}
    failed, served = (span for span in spans if span.name == "chat omni")
    assert healthy.headers["traceparent"] == f"00-{TRACE}-{served.span_id.hex()}-01"
    assert [span.status.code for span in (failed, served, root)] == [2, 0, 0]
    attributes = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in served.attributes}
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": "omni",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.usage.input_tokens": usage["prompt_tokens"],
        "gen_ai.usage.output_tokens": usage["completion_tokens"],
    }
    assert {name: attributes[name] for name in expected} == expected
    assert b"PRIVATE" not in b"".join(bodies)
