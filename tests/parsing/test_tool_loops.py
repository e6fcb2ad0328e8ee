"""Real clients run a tool loop, and its reasoning goes back to the model."""

import pytest

from tests.support.tool_loop import OUTCOME, with_pydantic_ai, with_the_sdk

both_ways = pytest.mark.parametrize("stream", [False, True])


def past_reasoning(backend):
    return [
        m.get("reasoning") for m in backend.requests[-1]["messages"] if m["role"] == "assistant"
    ]


@both_ways
def test_the_openai_sdk(gateway, backend, stream):
    assert with_the_sdk(gateway, stream=stream) == OUTCOME
    assert past_reasoning(backend) == ["First Oban.", "Now Cork."]


@both_ways
async def test_pydantic_ai(gateway, backend, stream):
    assert await with_pydantic_ai(gateway, stream=stream) == OUTCOME
    assert past_reasoning(backend) == ["First Oban.", "Now Cork."]
