"""Add the examples in `requests.yaml` and `replies.yaml` to the OpenAPI document.

Two extensions tell the page `/docs` how to supply what an example cannot hold. `x-samples` has the
request that makes each id that stands for something made earlier, and a form's `x-sample-file` is
the file to send if none is chosen.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from gateway.core.request import Json
from gateway.formats.schema import FORM, JSON, SSE
from gateway.server.examples.values import ExampleValues

_NO_MODEL = (
    "**This key has no model to try.** Either no backend has been reached yet, or `keys.models` "
    "names none that is served. Load this again once `GET /v1/models` lists one."
)
_NO_MEDIA = "**No model that this key may use takes {}, so the example will be refused.**"
_NO_METRICS = "**This key may not read metrics (`keys.metrics`), so this will be refused.**"
_ONE_EVENT = "One event's `data`"
_SOME_MODEL = "omni"  # for a reply, if the key has no model


def with_examples(described: Json, values: ExampleValues) -> Json:
    """Return a copy of the document, with examples for every request and reply."""
    document: Json = json.loads(json.dumps(described))
    requests = _load("requests")
    replies = _fill(_load("replies"), {"$model": values.models.get("text", _SOME_MODEL)})
    parameters = _fill(requests["parameters"], _names(values))
    for methods in document["paths"].values():
        for operation in methods.values():
            _add_parameters(operation, parameters)
            _add_bodies(operation, document, requests, values)
            _add_replies(operation, replies["operations"].get(operation["operationId"], {}))
    for name, error in replies["errors"].items():
        document["components"]["schemas"][name]["examples"] = [error]
    document["x-samples"] = {k: _choose(each, values) for k, each in requests["samples"].items()}
    if not values.models:
        _remark(document["info"], _NO_MODEL)
    if not values.reads_metrics:
        _remark(document["paths"]["/metrics"]["get"], _NO_METRICS)
    return document


@cache
def _load(name: str) -> Json:
    loaded: Json = yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes())
    return loaded


def _names(values: ExampleValues, needs: str = "text") -> Json:
    return values.settings | {"$model": values.models.get(needs) or values.models.get("text")}


def _fill(template: Any, names: Json) -> Any:
    """Return a copy with each name replaced by its value. A field with no value is left out."""
    if isinstance(template, list):
        return [_fill(each, names) for each in template]
    if isinstance(template, dict):
        filled = {key: _fill(each, names) for key, each in template.items()}
        return {k: each for k, each in filled.items() if each is not None or template[k] is None}
    return names.get(template, template)


def _remark(holder: Json, text: str) -> None:
    holder["description"] = f"{holder.get('description', '')}\n\n{text}".lstrip()


def _add_parameters(operation: Json, examples: Json) -> None:
    for parameter in operation.get("parameters", ()):
        name = parameter["name"]
        example = examples.get(f"{operation['operationId']}.{name}", examples.get(name))
        if example and parameter["in"] == "path":
            parameter["example"] = example


def _add_bodies(operation: Json, document: Json, requests: Json, values: ExampleValues) -> None:
    contents = operation.get("requestBody", {}).get("content", {})
    forms = requests["forms"].get(operation["operationId"], [])
    bodies = requests["json"].get(operation["operationId"], {})
    runnable = {name: each for name, each in bodies.items() if _can_run(each, values)}
    if bodies and not runnable:
        _remark(operation, _NO_MEDIA.format(next(iter(bodies.values()))["needs"]))
    if forms:
        _prefill(contents[FORM], _schema_of(contents[FORM], document), _choose(forms, values))
    if examples := {name: _choose(each, values) for name, each in (runnable or bodies).items()}:
        contents[JSON]["examples"] = examples
        # Operations may share a schema, and the first one's example stays.
        first = next(iter(examples.values()))["value"]
        _schema_of(contents[JSON], document).setdefault("examples", [first])


def _can_run(example: Json, values: ExampleValues) -> bool:
    return "needs" not in example or example["needs"] in values.models


def _choose(given: Json | list[Json], values: ExampleValues) -> Json:
    """Fill in an example. Of a list, take the first that can run, or else the last."""
    choices = given if isinstance(given, list) else [given]
    example = dict(next((each for each in choices if _can_run(each, values)), choices[-1]))
    names = _names(values, example.pop("needs", "text"))
    return {key: _fill(each, names) for key, each in example.items()}


def _schema_of(content: Json, document: Json) -> Json:
    schema: Json = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]
    return schema


def _prefill(content: Json, schema: Json, example: Json) -> None:
    """Give each of a form's fields its example, since Swagger UI reads none for the whole form."""
    for name, value in example["value"].items():
        schema["properties"][name]["examples"] = [value]
    if "file" in example:
        content["x-sample-file"] = example["file"]


def _add_replies(operation: Json, examples: Json) -> None:
    for key, example in examples.items():
        if key in operation["responses"]:
            (content,) = operation["responses"][key]["content"].values()
        else:
            content = operation["responses"]["200"]["content"][JSON if key == "json" else key]
        if key == SSE:
            content["examples"] = {"event": {"summary": _ONE_EVENT, "value": example}}
        else:
            content["example"] = example
