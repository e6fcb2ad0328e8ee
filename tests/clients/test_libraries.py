"""Client libraries, each with only its base URL changed."""

from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel

from gateway.backends.hosted.backend import _litellm
from tests.support import media
from tests.support.commands import run
from tests.support.media import part, user
from tests.support.replies import TIDE, markup
from tests.support.speech import talk


class Place(BaseModel):
    city: str


def test_the_node_sdk(gateway, script, tmp_path):
    script(reply="Some words.")
    files = {"VIDEO": tmp_path / "a.mp4", "SOUND": tmp_path / "a.wav"}
    files["VIDEO"].write_bytes(media.video())
    files["SOUND"].write_bytes(talk(2))
    tests = Path(__file__).with_name("node") / "sdk.test.js"
    done = run("node", "--test", "--test-reporter=tap", tests, env=files | {"GATEWAY": gateway.url})
    assert done.returncode == 0, done.stdout + done.stderr
    assert "# pass 7" in done.stdout, done.stdout + done.stderr


async def test_the_async_python_sdk(gateway, script):
    script(reply='Hm.</think>{"city": "Oban"}')
    async with gateway.sdk(kind=AsyncOpenAI) as sdk:
        file = await sdk.files.create(file=("a.mp4", media.video()), purpose="user_data")
        messages = [user({"type": "file", "file": {"file_id": file.id}})]
        fields = {"model": "omni", "messages": messages, "response_format": Place}
        non_streaming = await sdk.chat.completions.parse(**fields)
        async with sdk.chat.completions.stream(**fields) as stream:
            streamed = await stream.get_final_completion()
        response = await sdk.responses.parse(model="omni", input="Where?", text_format=Place)
        script(reply="Some words.")
        heard = await sdk.audio.transcriptions.create(file=("a.wav", talk(2)), model="omni")
    messages = (reply.choices[0].message for reply in (non_streaming, streamed))
    assert [m.parsed for m in messages] + [response.output_parsed] == [Place(city="Oban")] * 3
    assert heard.text == "Some words."


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm"])
def test_litellm(gateway, script, provider):
    litellm = _litellm()  # with its downloads off
    to = {"model": f"{provider}/omni", "api_base": f"{gateway.url}/v1", "api_key": "any"}
    script(reply="Hm.</think>" + markup("Oban", 2))
    ask = {"messages": [user(part("video", media.video(), "video/mp4"))], "tools": [TIDE], **to}
    streamed = litellm.stream_chunk_builder(list(litellm.completion(stream=True, **ask)))
    for reply in (litellm.completion(**ask), streamed):
        message = reply.choices[0].message
        assert message.reasoning_content == "Hm."
        assert message.tool_calls[0].function.arguments == '{"port": "Oban", "days": 2}'
    script(reply="Hm.</think>Hello.")
    events = list(litellm.responses(input="Hi", stream=True, **to))
    assert (
        events[-1].response.output_text
        == litellm.responses(input="Hi", **to).output_text
        == "Hello."
    )
    script(reply="Some words.")
    assert litellm.transcription(file=("a.wav", talk(2)), **to).text == "Some words."


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(gateway, script, responses):
    chat = ChatOpenAI(
        model="omni", base_url=f"{gateway.url}/v1", api_key="any", use_responses_api=responses
    )
    picture = {"type": "image", "base64": media.b64(media.image()), "mime_type": "image/jpeg"}
    history = [HumanMessage([picture, {"type": "text", "text": "Tide?"}])]
    script(reply="Hm.</think>" + markup("Oban", 2))
    first, *rest = chat.bind_tools([TIDE]).stream(history)
    history.append(sum(rest, first))
    (call,) = history[-1].tool_calls
    assert call["args"] == {"port": "Oban", "days": 2}
    script(reply="Hm.</think>High.")
    answer = chat.invoke([*history, ToolMessage("4 m", tool_call_id=call["id"])])
    assert answer.text == "High."
    assert answer.usage_metadata["input_tokens"] > 270
    script(reply='Hm.</think>{"city": "Oban"}')
    assert chat.with_structured_output(Place).invoke("Where?") == Place(city="Oban")
