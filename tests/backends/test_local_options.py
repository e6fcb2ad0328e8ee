"""The built-in model's generation options."""

import pytest

from gateway.backends.local.options import read_options, read_schema
from gateway.core.errors import BackendRefusedError


def test_a_bad_option_is_named():
    with pytest.raises(BackendRefusedError, match="temperature: should be") as caught:
        read_options({"temperature": 9})
    assert caught.value.param == "temperature"


@pytest.mark.parametrize(
    ("asked", "schema"),
    [
        (None, None),
        ({"type": "text"}, None),
        ({"type": "json_object"}, {"type": "object"}),
        ({"type": "json_schema", "json_schema": {"schema": {}}}, {}),
    ],
)
def test_a_response_format_gives_its_schema(asked, schema):
    assert read_schema({"response_format": asked}) == schema


@pytest.mark.parametrize(
    ("asked", "param"),
    [
        ({"type": "structural_tag"}, "response_format.type"),
        ({"type": ["text"]}, "response_format.type"),
        ({"type": "json_schema"}, "response_format.json_schema.schema"),
        (
            {"type": "json_schema", "json_schema": {"schema": 1}},
            "response_format.json_schema.schema",
        ),
    ],
)
def test_a_bad_response_format_is_named(asked, param):
    with pytest.raises(BackendRefusedError) as caught:
        read_schema({"response_format": asked})
    assert caught.value.param == param
