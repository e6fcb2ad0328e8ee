"""Every wire format runs from bytes to bytes with no HTTP before it."""

import json
from contextlib import asynccontextmanager, closing

import pytest

from gateway.config.settings import Settings
from gateway.core.context import RequestContext
from gateway.core.media import Upload
from gateway.core.principal import Principal
from gateway.formats.chat.format import ChatFormat
from gateway.formats.completions.format import CompletionsFormat
from gateway.formats.form import Form
from gateway.formats.responses.format import ResponsesFormat
from gateway.formats.transcriptions.format import TranscriptionsFormat
from gateway.media.files import hash_file
from gateway.runtime.inference import Inference
from gateway.runtime.runtime import Runtime
from gateway.workers.workspace import Workspace
from tests.support.media import user
from tests.support.speech import Listener, talk, words

LIMIT = 2**20


@asynccontextmanager
async def running(tmp_path):
    """Yields a function from a format and a decoded body to all of its reply's bytes."""
    backend = Listener().start()
    runtime = Runtime(Settings(backends=[{"url": backend.url}]))

    async def run(wire, decoded):
        written = []

        async def write(events):
            written.append(events)

        with closing(Workspace(tmp_path)) as workspace:
            context = RequestContext("1", workspace, Principal(owner="0" * 32))
            inference = await Inference.start(wire, decoded, runtime.services, context)
            last = await inference.run(write)
        return b"".join([*written, last])

    try:
        async with runtime.opened():
            yield run
    finally:
        backend.stop()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("wire", "body", "said"),
    [
        (
            ChatFormat(),
            {"messages": [user()], "vllm_xargs": {"reply": "</think>Hi"}},
            b'"content":"H',
        ),
        (CompletionsFormat(), {"prompt": "hi"}, b'"text":"HI"'),
        (ResponsesFormat(), {"input": "Hi"}, b'"text":"Hello."'),
    ],
    ids=["chat", "completions", "responses"],
)
async def test_a_json_format(tmp_path, wire, body, said, stream):
    async with running(tmp_path) as run:
        reply = await run(wire, wire.decode(json.dumps(body | {"stream": stream}).encode(), LIMIT))
    assert said in reply
    assert reply.startswith((b"data: ", b"event: ") if stream else b"{")


async def test_a_form_format(tmp_path):
    (file := tmp_path / "talk").write_bytes(talk(3))
    upload = Upload("a.wav", "audio/wav", hash_file(file), file.stat().st_size)
    wire, form = TranscriptionsFormat(), Form([("file", upload), ("response_format", "text")])
    async with running(tmp_path) as run:
        assert await run(wire, wire.decode_form(form, LIMIT)) == f"{words(3)}\n".encode()
