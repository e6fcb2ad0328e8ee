"""Generate the OpenAPI document. Importing this builds the schemas, so start-up does not.

FastAPI describes each route's path, parameters and text. It never sees a body, since handlers read
and write their own, so those are added from the `schema` modules.
"""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from fastapi.openapi.constants import REF_TEMPLATE
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema, WithDefaultSchema
from starlette.routing import BaseRoute

from gateway import __version__
from gateway.config.docstrings import field_docstrings
from gateway.core.options import PartOptions
from gateway.core.request import Json
from gateway.formats.schema import FORM, JSON, Bodies, Error, Operation, Schema
from gateway.server.endpoint import RawRoute
from gateway.server.middleware import is_open
from gateway.server.responder import MAX_NOTES_HEADER
from gateway.server.routes.inference import FORMATS
from gateway.server.schema import BODIES

_INTRODUCTION = (
    "An OpenAI-compatible gateway for video, audio and images on vLLM. Request fields that are "
    "not listed here reach the backend as they came, and its unknown fields come back."
)
_KEY = (
    "One of the gateway's API keys, or anything if it has none. Files and responses belong to "
    "the token that made them."
)
_ERROR = "An error. In a stream that has begun, the same object is an event."
_METADATA_HEADERS = {
    "server-timing": {
        "description": "Milliseconds on `media`, in the `queue` and on the `backend`",
        "schema": {"type": "string"},
    },
    "x-gateway-backend": {"schema": {"type": "string"}},
    "x-gateway-media-tokens": {"schema": {"type": "integer"}},
    "x-gateway-notes": {
        "description": f"A JSON array of up to {MAX_NOTES_HEADER} bytes",
        "schema": {"type": "string"},
    },
}


def describe(routes: Sequence[BaseRoute]) -> Json:
    """Return the OpenAPI document of these routes. Raise if one has no schemas."""
    document = get_openapi(
        title="omni-gateway", version=__version__, description=_INTRODUCTION, routes=routes
    )
    listed = [(r, _operation(r)) for r in routes if isinstance(r, APIRoute) and r.include_in_schema]
    schemas = _Schemas(operation.bodies for _, operation in listed)
    for route, operation in listed:
        for method in route.methods or ():
            _complete(
                document["paths"][route.path_format][method.lower()], route, operation, schemas
            )
    return document | {
        "tags": [{"name": tag} for tag in dict.fromkeys(each.tag for _, each in listed)],
        "security": [{"key": []}, {}],
        "components": {
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": _KEY}},
            "responses": {"Error": {"description": _ERROR, **schemas.content({JSON: Error})}},
            "schemas": schemas.components,
        },
    }


def _operation(route: APIRoute) -> Operation:
    """Return the operation from a format's folder, or else from the route's own declaration."""
    if "POST" in (route.methods or ()) and (wire := FORMATS.get(route.path)):
        package = type(wire).__module__.rpartition(".")[0]
        operation: Operation = import_module(f"{package}.schema").OPERATION
        return operation
    if not (route.operation_id in BODIES and route.tags and route.description):
        raise LookupError(
            f"{route.path} needs a docstring, a tag, and an operation_id that is in schema.BODIES."
        )
    summary = route.description.partition("\n")[0].removesuffix(".")
    return Operation(route.operation_id, str(route.tags[0]), summary, BODIES[route.operation_id])


class _Generator(GenerateJsonSchema):
    """Adds the options' docstrings. Omits fields' titles, and the None that marks an optional."""

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).removesuffix("Schema")

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: WithDefaultSchema) -> Json:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def model_schema(self, schema: ModelSchema) -> Json:
        described = super().model_schema(schema)
        described["title"] = described["title"].removesuffix("Schema")
        model: type = schema["cls"]
        for name, text in field_docstrings(model).items():
            described["properties"][name]["description"] = text
        return described


class _Schemas:
    """The JSON Schemas of some bodies, with the components that they refer to."""

    def __init__(self, bodies: Iterable[Bodies]) -> None:
        types = {
            kind
            for each in bodies
            for kind in (*each.request.values(), *each.reply.values(), each.error or Error)
        }
        # Pydantic copies a base's fields. Generated clients also have a type for the base itself.
        types |= {base for kind in types for base in kind.__mro__ if Schema in base.__bases__}
        self._schemas, shared = TypeAdapter.json_schemas(
            [(kind, "validation", TypeAdapter(kind)) for kind in {*types, PartOptions}],
            ref_template=REF_TEMPLATE,
            schema_generator=_Generator,
        )
        self.components = dict(sorted(shared["$defs"].items()))

    def content(self, types: Mapping[str, type]) -> Json:
        schemas = {media: self._schemas[kind, "validation"] for media, kind in types.items()}
        content: Json = {media: {"schema": schema} for media, schema in schemas.items()}
        if FORM in content and (lists := self._text_lists(schemas[FORM])):
            # A field for each value. Swagger UI would otherwise join them with commas.
            content[FORM]["encoding"] = {name: {"explode": True} for name in lists}
        return {"content": content}

    def _text_lists(self, form: Json) -> list[str]:
        fields = self.components[form["$ref"].rpartition("/")[2]]["properties"]
        items = {name: field["items"] for name, field in fields.items() if "items" in field}
        return [name for name, item in items.items() if item.get("format") != "binary"]


def _complete(entry: Json, route: APIRoute, operation: Operation, schemas: _Schemas) -> None:
    """Add what FastAPI cannot know to its entry for a route. This replaces its 422."""
    bodies = operation.bodies
    entry.update(operationId=operation.id, tags=[operation.tag], summary=operation.summary)
    if details := entry.pop("description", "").partition("\n")[2].strip():
        entry["description"] = details
    if bodies.request:
        entry["requestBody"] = {"required": True, **schemas.content(bodies.request)}
    responses = entry["responses"] = {
        str(status): {"description": text, **schemas.content(bodies.reply)}
        for status, text in {200: bodies.returns, **bodies.statuses}.items()
    }
    if isinstance(route, RawRoute):
        responses["200"]["headers"] = _METADATA_HEADERS
    elif bodies.headers:
        responses["200"]["headers"] = bodies.headers
    if is_open(route.path):
        entry["security"] = []
    elif bodies.error:
        responses["default"] = {"description": _ERROR, **schemas.content({JSON: bodies.error})}
    else:
        responses["default"] = {"$ref": "#/components/responses/Error"}
