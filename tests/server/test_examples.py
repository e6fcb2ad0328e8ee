"""The OpenAPI document's examples: each request runs, and each reply is like a real one."""

import json
import re
from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from tests.support.faults import holding
from tests.support.stand_in import StandIn

JSON, FORM, SSE = "application/json", "multipart/form-data", "text/event-stream"
BLIND = {"limits": {"image": 0, "video": 0, "audio": 0}}


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def examples_in(content):
    named = [each["value"] for each in content.get("examples", {}).values()]
    return [content["example"]] if "example" in content else named


def requests_of(document, operation):
    """Return each example's body and, for a form, its file."""
    found = []
    for kind, content in operation.get("requestBody", {}).get("content", {}).items():
        if kind == FORM:
            schema = document["components"]["schemas"][content["schema"]["$ref"].split("/")[-1]]
            fields = schema["properties"].items()
            body = {name: field.get("examples", [""])[0] for name, field in fields}
            found.append((body, content.get("x-sample-file", {})))
        else:
            assert examples_in(content), f"{operation['operationId']} has no example"
            found += [(conforming(document, content, each), None) for each in examples_in(content)]
    return found or [(None, None)]


def conforming(document, content, value):
    Draft202012Validator(content["schema"] | {"components": document["components"]}).validate(value)
    return value


class Trial:
    """Sends one example, after making the samples that it names."""

    def __init__(self, client, document):
        self._client, self._samples, self._ids = client, document["x-samples"], {}

    def send(self, method, path, body, file):
        path, body = self._resolve(path), json.loads(self._resolve(json.dumps(body)))
        if file is None:
            reply = self._client.send(path, body, method=method)
        else:
            fields = [(name, str(value)) for name, value in (body or {}).items() if value]
            fields += [(file["field"], (file["name"], self._content(file)))] if file else []
            reply = self._client.form(path, *fields)
        assert reply.status == 200, (method, path, reply.data)
        return reply

    def _resolve(self, text):
        return re.sub(r"[\w-]+SAMPLE\w*", lambda name: self._make(name[0]), text)

    def _make(self, name):
        if name not in self._ids:
            sample = self._samples[name]
            made = self.send("POST", sample["path"], sample.get("body"), sample.get("file"))
            self._ids[name] = made.json["id"]
        return self._ids[name]

    def _content(self, file):
        if "url" in file:
            return self._client.send(f"/{file['url']}").data
        return file.get("text") or self._resolve("\n".join(map(json.dumps, file["lines"])))


def run_examples(client, document, *backends):
    """Run every example, and return each operation's replies."""
    replies = {}
    # Last, since a job that is held may be another example's, which would then never end.
    for method, path, operation in sorted(operations(document), key=lambda o: "/cancel" in o[1]):
        given = {
            p["name"]: p["example"] for p in operation.get("parameters", ()) if p["in"] == "path"
        }
        url = path.format_map({name: quote(str(value)) for name, value in given.items()})
        with holding(backends if path.endswith("/cancel") else ()):
            replies[operation["operationId"]] = [
                Trial(client, document).send(method, url, *request)
                for request in requests_of(document, operation)
            ]
    return replies


def fields_of(value, path=""):
    if isinstance(value, list):
        return {field for each in value for field in fields_of(each, path)}
    if isinstance(value, dict):
        return {
            path,
            *(field for k, each in value.items() for field in fields_of(each, f"{path}.{k}")),
        }
    return {path}


@pytest.fixture
def document(gateway):
    return gateway.send("/openapi.json").json


def test_every_example_runs_and_real_replies_have_the_fields_shown(start):
    forbidden, blind, full = StandIn(model="other"), StandIn(model="blind"), StandIn(model="a/b c")
    gateway = start(
        forbidden,
        (blind, BLIND),
        (full, {"name": "spark"}),
        keys=[{"name": "a", "key": "secret", "models": ["blind", "a/b c"]}],
        store={"ttl_s": 600},
        jobs={"completion_windows": ["7d"]},
    )
    client = gateway.with_key("secret")
    document = client.send("/openapi.json").json
    replies = run_examples(client, document, blind, full)
    for _, _, operation in operations(document):
        if content := operation["responses"]["200"]["content"].get(JSON):
            real = [r.json for r in replies[operation["operationId"]] if r.data.startswith(b"{")]
            assert fields_of(content["example"]) <= fields_of(real), operation["operationId"]


def test_every_reply_has_an_example_that_fits_its_schema(document):
    for _, _, operation in operations(document):
        for status, response in operation["responses"].items():
            for content in response["content"].values() if status != "default" else ():
                (example,) = examples_in(content)
                conforming(document, content, example)


@pytest.mark.parametrize(
    ("name", "path"), [("Error", "/v1/chat/completions"), ("MessagesError", "/v1/messages")]
)
def test_the_example_of_an_error_is_a_real_one(gateway, document, name, path):
    real = gateway.send(path, {"messages": [], "max_tokens": 1}).json
    assert document["components"]["schemas"][name]["examples"] == [real]


def test_an_example_names_a_model_that_is_up_and_may_name_an_alias(start):
    gateway = start(
        (StandIn(model="draining"), {"drain": True}),
        StandIn(),
        aliases=[{"name": "quick", "model": "omni"}],
        keys=[{"name": "a", "key": "secret", "models": ["draining", "quick"]}],
    )
    document = gateway.with_key("secret").send("/openapi.json").json
    assert document["components"]["schemas"]["ChatRequest"]["examples"][0]["model"] == "quick"


def test_the_document_says_what_a_key_cannot_run(start):
    keys = [{"name": "a", "key": "a", "metrics": False}, {"name": "b", "key": "b", "models": []}]
    gateway = start((StandIn(), BLIND), keys=keys)
    blind, barred = (gateway.with_key(key).send("/openapi.json").json for key in "ab")
    chat = blind["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]
    assert list(chat[JSON]["examples"]) == ["question", "stream", "tool"]
    assert "x-sample-file" not in chat[FORM]
    assert "takes audio" in blind["paths"]["/v1/audio/transcriptions"]["post"]["description"]
    assert "keys.metrics" in blind["paths"]["/metrics"]["get"]["description"]
    assert "no model" not in blind["info"]["description"]
    assert "no model" in barred["info"]["description"]
    validate(barred)
