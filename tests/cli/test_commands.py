"""The command line and the examples, each in a process of its own."""

import json
import os
import signal
import sys

import pytest
from aiohttp import web

from gateway.cli.demo import SAMPLE
from tests.support import media
from tests.support.commands import COMMAND, ROOT, run, serving
from tests.support.serving import free_port
from tests.support.stand_in import StandIn, delta, stream_response


@pytest.fixture(scope="module")
def vllm():
    backend = StandIn(limits={"image": 1}).start()
    yield backend
    backend.stop()


@pytest.fixture(scope="module")
def env(vllm, tmp_path_factory):
    with serving("--backend", vllm.url, log=tmp_path_factory.mktemp("serve") / "log") as (
        client,
        _,
    ):
        yield {"OMNI_GATEWAY_URL": client.url}


def test_ask_shows_the_reasoning_dimmed_then_the_answer_then_the_metadata(env, vllm):
    done = run(
        COMMAND,
        "ask",
        SAMPLE,
        "--max-frames=4",
        "What?",
        env=env | {"FORCE_COLOR": "1", "TERM": "xterm"},
    )
    assert done.returncode == 0
    assert done.stdout == "Hello.\n"
    assert done.stderr.startswith("\x1b[2mLet")
    assert f"backend 127.0.0.1:{vllm.port} | " in done.stderr
    assert f"note: {SAMPLE}: the video was thinned from 12 frames to 4" in done.stderr
    assert [item.kind for item in vllm.seen] == ["video", "audio"]


def test_ask_names_the_file_that_was_refused(env, tmp_path):
    for name in (latin := os.fsdecode(b"\xe9.jpg"), "[b].jpg"):
        (tmp_path / name).write_bytes(media.image())
    done = run(COMMAND, "ask", latin, "[b].jpg", "Which?", env=env, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("error: [b].jpg: the request has 2 images, and the limit is 1")


def test_ask_fails_when_the_stream_breaks_and_shows_no_escape_codes(env, vllm, monkeypatch):
    events = [delta(content="\x1b[2JHm</think>Half"), "drop"]
    monkeypatch.setattr(vllm, "answer", lambda request: stream_response(request, events))
    done = run(COMMAND, "ask", "Hi", env=env)
    assert done.returncode == 1
    assert done.stdout == "Half\n"
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "missing.mp4", "What?"], "Cannot read missing.mp4"),
        (["ask", SAMPLE], "the last argument is the question"),
        (["ask", "--url=http://127.0.0.1:{port}", "Hi"], "Nothing answers at"),
        (["serve"], "pass --backend"),
        (["serve", "--config=missing.yaml"], "cannot read missing.yaml"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, message):
    done = run(COMMAND, *(str(word).format(port=free_port()) for word in arguments))
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr


def test_serve_reads_a_config_and_stops_cleanly(vllm, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_URL", vllm.url)
    (tmp_path / "fleet.yaml").write_text("backends:\n  - url: ${GPU_URL}\n    name: gpu\n")
    with serving("--config=fleet.yaml", log=tmp_path / "log") as (client, process):
        assert (
            client.chat(media.user(media.part("image", media.image()))).json["gateway"]["backend"]
            == "gpu"
        )
        process.send_signal(signal.SIGINT)
        process.wait(30)
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_the_curl_example(env):
    done = run(ROOT / "examples/curl.sh", SAMPLE, env=env)
    assert json.loads(done.stdout)["choices"][0]["message"]["content"] == "Hello."


def test_the_video_example(env, vllm):
    assert run(sys.executable, ROOT / "examples/video.py", SAMPLE, env=env).stdout.startswith(
        "Hello."
    )
    assert len(vllm.seen[0].times) == 6


def test_the_tools_example(env, vllm, monkeypatch):
    async def answer(request):
        last = (await request.json())["messages"][-1]
        values = "<parameter=a>\n1234\n</parameter>\n<parameter=b>\n5678\n</parameter>"
        call = f"<tool_call>\n<function=multiply>\n{values}\n</function>\n</tool_call>"
        text = f"It is {last['content']}." if last["role"] == "tool" else call
        choice = {"index": 0, "message": {"content": f"Hm.</think>{text}"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    monkeypatch.setattr(vllm, "answer", answer)
    assert run(sys.executable, ROOT / "examples/tools.py", env=env).stdout == "It is 7006652.\n"


def test_the_batch_example(env, tmp_path):
    (tmp_path / "a.jpg").write_bytes(media.image())
    (tmp_path / "b.jpg").write_text("Not found")
    done = run(sys.executable, ROOT / "examples/batch.py", "a.jpg", "b.jpg", env=env, cwd=tmp_path)
    assert done.stdout.startswith("a.jpg: Hello.\nb.jpg failed: ")
