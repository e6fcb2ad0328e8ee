"""Which routes exist, how they are described, and which other sites may call them."""

import subprocess
import sys

import pytest
from fastapi.routing import APIRoute
from jsonschema import ValidationError
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openapi_spec_validator import validate

from gateway.core.options import GatewayOptions, PartOptions
from gateway.server.app import ROUTES
from gateway.server.openapi import describe
from tests.support import media
from tests.support.media import part, user
from tests.support.schemas import check
from tests.support.speech import talk
from tests.support.stand_in import StandIn

# Generated clients name their methods and types after these.
NEW_UPLOAD = {"bytes": 1, "filename": "a.txt", "mime_type": "text/plain", "purpose": "user_data"}
OPERATION_IDS = {
    "Uploads": "createUpload addUploadPart completeUpload cancelUpload",
    "Chat": "chat completion plan",
    "Responses": "createResponse getResponse deleteResponse listInputItems countInputTokens",
    "Audio": "transcribe",
    "Files": "createFile listFiles getFile deleteFile getFileContent",
    "Fleet": "listModels getModel listBackends getUsage metrics health ready",
}
COMPONENTS = """
    ChatChunk ChatCompletion ChatRequest Completion CompletionRequest Deleted Error File Fleet
    Function GatewayOptions Item ItemPart Message Model Page Part PartOptions Piece Plan Ready Reply
    Report Response ResponseEvent ResponseRequest ResponseSettings Sampling ToolCall Transcript
    TranscriptEvent
"""


@pytest.fixture
def document(gateway):
    return gateway.send("/openapi.json").json


def operations(document):
    paths = document["paths"].items()
    return {f"{m.upper()} {path}": each for path, methods in paths for m, each in methods.items()}


def test_the_document_is_valid_and_describes_every_route(document):
    validate(document)
    described = operations(document)
    assert described.keys() == {
        f"{m} {r.path_format}" for r in ROUTES if isinstance(r, APIRoute) for m in r.methods
    }
    for line, operation in described.items():
        is_probe = line in ("GET /health", "GET /ready")
        assert operation["summary"]
        assert all(each["schema"] for each in operation["responses"]["200"]["content"].values())
        has_body = line.startswith("POST") and not line.endswith("/cancel")
        assert ("requestBody" in operation) == has_body
        assert operation.get("security") == ([] if is_probe else None)
        assert ("default" in operation["responses"]) != is_probe
        assert "422" not in operation["responses"]


@pytest.mark.parametrize("line", ["POST /v1/files", "POST /v1/uploads/{upload_id}/complete"])
def test_the_header_with_a_new_files_kind_is_described(document, line):
    header = operations(document)[line]["responses"]["200"]["headers"]["x-gateway-media-kind"]
    assert set(header["schema"]["enum"]) == {"image", "audio", "video", "document", "text"}


def test_requests_that_arrive_together_build_the_document_once(start, threads, monkeypatch):
    built = []

    def counted(routes):
        built.append(True)
        return describe(routes)

    monkeypatch.setattr("gateway.server.openapi.describe", counted)
    replies = threads.map(start(StandIn()).send, ["/openapi.json"] * 4)
    assert [reply.status for reply in replies] == [200] * 4
    assert len(built) == 1


def test_a_route_with_no_schemas_cannot_be_described():
    with pytest.raises(LookupError, match="/v1/new needs"):
        describe([APIRoute("/v1/new", lambda: None)])


def test_the_names_that_generated_clients_use_are_stable(document):
    found = {(*each["tags"], each["operationId"]) for each in operations(document).values()}
    assert found >= {(tag, name) for tag, names in OPERATION_IDS.items() for name in names.split()}
    assert document["components"]["schemas"].keys() >= set(COMPONENTS.split())


def test_no_schema_is_built_at_start_up():
    code = "import sys; from gateway.server.app import create_app; create_app(None)\n"
    code += "print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = [name for name in modules if name.startswith("gateway.")]
    assert [name for name in ours if name.endswith((".schema", ".openapi"))] == []


def test_the_options_are_described_as_they_are_read(document):
    schemas = document["components"]["schemas"]
    assert schemas["GatewayOptions"]["properties"].keys() == GatewayOptions.model_fields.keys()
    for name in ("UrlSource", "AudioSource", "FileSource", "ItemPart"):
        assert schemas[name]["properties"].keys() > PartOptions.model_fields.keys()
    assert schemas["UrlSource"]["properties"]["prune"]["description"]
    check({"type": "file", "file": {"file_id": "a", "pages": "1-4,9", "unknown": 1}}, "Part")
    with pytest.raises(ValidationError):
        check({"type": "video_url", "video_url": {"url": "a", "fps": 0}}, "Part")
    with pytest.raises(ValidationError):
        check({"input": "Hi", "gateway": {"video": {"unknown": 1}}}, "ResponseRequest")


def test_every_json_request_has_an_example_that_works(start, document):
    gateway = start(StandIn())  # with one model, which a request need not name
    for line, operation in operations(document).items():
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            name = body["schema"]["$ref"].rpartition("/")[2]
            (example,) = document["components"]["schemas"][name]["examples"]
            if "file_id" in example:
                upload = gateway.form("/v1/files", ("file", ("a.wav", talk(1))))
                example = example | {"file_id": upload.json["id"]}
            if "input_file_id" in example:
                upload = gateway.form("/v1/files", ("file", ("a", b"{}")), ("purpose", "batch"))
                example = example | {"input_file_id": upload.json["id"]}
            if "part_ids" in example:
                made = gateway.send("/v1/uploads", NEW_UPLOAD).json["id"]
                line = line.format(upload_id=made)
                added = gateway.form(f"/v1/uploads/{made}/parts", ("data", ("a", b"a")))
                example = example | {"part_ids": [added.json["id"]]}
            assert gateway.send(line.split()[1], check(example, name)).status == 200


def test_a_page_has_the_limit_that_is_described(gateway, document):
    parameters = {p["name"]: p for p in operations(document)["GET /v1/files"]["parameters"]}
    schema = parameters["limit"]["schema"]
    assert schema["type"] == "integer"
    for limit in (schema["minimum"], schema["default"], schema["maximum"]):
        assert gateway.send(f"/v1/files?limit={limit}").status == 200
    for limit in (schema["minimum"] - 1, schema["maximum"] + 1):
        assert gateway.send(f"/v1/files?limit={limit}").status == 400


def test_head_gives_the_headers_of_a_get(gateway):
    with gateway.sdk() as sdk:
        file = sdk.files.create(file=("a.txt", b"some text"), purpose="user_data")
        auth = {"authorization": f"Bearer {sdk.api_key}"}
    for path in ("/health", "/v1/models", f"/v1/files/{file.id}/content"):
        got = gateway.send(path, headers=auth)
        head = gateway.send(path, headers=auth, method="HEAD")
        assert head.status == 200
        assert head.headers["content-type"] == got.headers["content-type"]
        assert head.headers["content-length"] == got.headers["content-length"]


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/chat/completions", "POST"),
        ("DELETE", "/v1/models", "GET"),
        ("POST", "/health", "GET"),
    ],
)
def test_a_wrong_method_is_a_405(gateway, method, path, allowed):
    reply = gateway.send(path, method=method)
    assert reply.error == (405, "unknown_route", None)
    assert allowed in reply.headers["allow"]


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
    check(gateway.send("/v1/gateway/usage").json, "UsageList")
    check(gateway.send("/v1/models").json, "ModelList")
    check(gateway.send("/health").json, "Health")
    check(gateway.send("/ready").json, "Ready")
    check(gateway.chat(model="none").json, "Error")


def test_a_models_name_may_hold_slashes(start):
    name = "nvidia/Nemotron 3/omni"
    gateway = start(StandIn(model=name))
    with gateway.sdk() as sdk:
        assert sdk.models.retrieve(name) == sdk.models.list().data[0]
    model = gateway.send(f"/v1/models/{name.replace(' ', '%20')}").json
    assert check(model, "Model", Model)["id"] == name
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
        "/static/%2e%2e/openapi.py",
    ],
)
@pytest.mark.parametrize("body", [None, {"model": "omni", "prompt": "a"}])
def test_no_other_route_reaches_a_backend_or_a_file(gateway, backend, path, body):
    before = len(backend.requests)
    reply = gateway.send(path, body)
    assert reply.status in (404, 405)
    assert "error" in reply.json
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
        assert "x-gateway-media-kind" in headers["access-control-expose-headers"]


def test_a_plan_says_why_each_backend_won_or_lost(start):
    entries = [(StandIn(), keys) for keys in ({"max_frames": 2}, {}, {"limits": {"video": 0}})]
    plan = start(*entries).plan(user(part("video", media.video()))).json
    assert {each["backend"]: each["why"] for each in plan["candidates"]} == {
        "a": "It would lose more of the request.",
        "b": "It loses least of the request.",
    }
    (refusal,) = plan["refused"]
    assert refusal["backend"] == "c"
    assert "limit is 0" in refusal["why"]


def test_a_filmstrip_shows_what_the_model_gets_and_what_was_saved(gateway):
    body = {"model": "omni", "messages": [user(part("video", media.video(12)))]}
    unpruned = gateway.send(
        "/v1/gateway/plan", body | {"gateway": {"video": {"prune": False}}}
    ).json
    thinned = body | {"gateway": {"video": {"max_frames": 8}}}
    plan = gateway.send("/v1/gateway/plan?filmstrip=true", thinned).json
    (video,) = plan["media"]
    kept = [frame["time_s"] for frame in video["filmstrip"] if frame["fate"] == "kept"]
    assert kept == video["timestamps_s"]
    assert len(video["filmstrip"]) == video["scanned_frames"]
    assert plan["media_tokens"] < plan["tokens_before"] == unpruned["media_tokens"]
