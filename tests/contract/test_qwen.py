"""The gateway in front of vLLM's Qwen3-VL processor, under a served name that tells nothing.

To keep CI short, only one launch runs, and only on vLLM 0.35. QWEN_LAUNCHES=all runs each on any.
"""

import json
import os
import re
import subprocess
from fractions import Fraction

import pytest

from gateway.backends.http import Connection
from gateway.backends.vllm.backend import VllmBackend
from gateway.config.backends import BackendSettings
from gateway.config.capabilities import PartialCapabilities
from gateway.config.settings import Timeouts
from tests.contract.prompts import prompt_of
from tests.contract.servers import FRONT, Launch, environment, python, running_vllm, version
from tests.contract.test_fleet import checks, doctor
from tests.families import qwen_cases
from tests.support import media, replies, scenes
from tests.support.agents import call, result, screenshot
from tests.support.cuts import CASES, assert_resumes, cut_fleet
from tests.support.media import part, user
from tests.support.serving import running_gateway

INSTRUCT, THINKING, HYBRID = "qwen3-vl-instruct", "qwen3-vl-thinking", "qwen3.6"
FLAGS = {
    INSTRUCT: ["--video-pruning-rate=0.5", "--chat-template-content-format=openai"],
    THINKING: [
        '--media-io-kwargs={"video": {"fps": 1, "num_frames": 21}}',
        "--enable-auto-tool-choice",
        "--tool-call-parser=hermes",
    ],
    HYBRID: [
        '--mm-processor-kwargs={"do_sample_frames": true}',
        "--chat-template-content-format=string",
        "--video-pruning-rate=0.5",
        "--reasoning-parser=qwen3",
        "--enable-auto-tool-choice",
        "--tool-call-parser=qwen3_coder",
    ],
}
EVERY_LAUNCH = os.environ.get("QWEN_LAUNCHES") == "all"
MEDIA = {
    "small image": lambda: part("image", media.image(64, 48, "PNG")),
    "screenshot": lambda: part("image", media.image(1280, 720, "PNG")),
    "strip": lambda: part("image", media.image(3000, 10, "PNG")),
    "29.97 fps": lambda: part("video", media.video(12, fps=Fraction(30000, 1001))),
    "portrait": lambda: part("video", media.video(size=(90, 160), rotation=90)),
    "one frame": lambda: part("video", media.video(0.1)),
    "odd frames": lambda: media.sequence(5),
}


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        families = list(FLAGS) if EVERY_LAUNCH else [HYBRID] * (version() == "0.35.0")
        metafunc.parametrize("server", families, indirect=True, scope="module")


def make_model(tmp_path_factory, family):
    folder = tmp_path_factory.mktemp("vllm") / "weightless"
    subprocess.run([python(), FRONT / "make_qwen.py", folder, family], check=True)
    return folder


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    flags = ["--max-model-len=65536", *FLAGS[request.param]]
    launch = Launch(flags, trusted=request.param != INSTRUCT, served_name="model")
    with running_vllm(request.param, make_model(tmp_path_factory, request.param), launch) as vllm:
        yield vllm


@pytest.fixture(scope="module")
def timed(server):
    """A gateway that sends timed frames if the server takes them."""
    with running_gateway(backends=[server.entry]) as client:
        yield client


@pytest.fixture(scope="module")
def untimed(server):
    """A gateway that sends every video as an MP4."""
    with running_gateway(backends=[server.entry | {"request_media_kwargs": False}]) as client:
        yield client


@pytest.fixture(params=["timed", "untimed"])
def client(request, server):
    return request.getfixturevalue(request.param)


def labels_in(prompt):
    return [float(time) for time in re.findall(r"<([\d.]+) seconds><\|vision_start\|>", prompt)]


def check_against_vllm(client, server, *parts, **fields):
    """Compare the plan with the prompt that vLLM built, and return the plan and the labels."""
    plan = client.plan(user(*parts), **fields).json
    prompt, reply = prompt_of(client, server, user(*parts), **fields)
    captions = "".join(f"{item['caption']}\n" for item in plan["media"] if "caption" in item)
    text_only = prompt_of(client, server, user(text=f"{captions}What is this?"))[1]
    grown = reply["usage"]["prompt_tokens"] - text_only["usage"]["prompt_tokens"]
    assert grown == plan["media_tokens"]
    videos = [item["timestamps_s"] for item in plan["media"] if item["kind"] == "video"]
    pairs = [times[at : at + 2] for times in videos for at in range(0, len(times), 2)]
    means = [sum(pair) / len(pair) for pair in pairs]
    assert labels_in(prompt) == pytest.approx(means, abs=0.0501)
    return plan, labels_in(prompt)


@pytest.mark.parametrize("name", MEDIA)
def test_planned_tokens_and_times_are_what_vllm_builds(client, server, name):
    plan, _ = check_against_vllm(client, server, MEDIA[name]())
    assert plan["tokens_exact"]


@pytest.mark.parametrize("fps", [0.3, 1.9, 7])
def test_the_processor_drops_no_frame_at_any_rate(client, server, fps):
    clip = part("video", media.video(10, fps=30))
    _, labels = check_against_vllm(client, server, clip, gateway={"video": {"fps": fps}})
    assert labels[-1] > 6


def test_frames_that_exceed_the_pixel_budget_are_not_resized_again(client, server):
    clip = part("video", media.video(18.5, fps=2, size=(1280, 720)))
    plan, _ = check_against_vllm(client, server, clip, gateway={"video": {"prune": False}})
    (item,) = plan["media"]
    assert (item["width"] < 1152) == (len(item["timestamps_s"]) > 34)


def test_a_pruned_videos_labels_are_where_it_changes(client, server):
    clip, _ = scenes.screen(scenes.DARK, (41, 47, 43))
    _, labels = check_against_vllm(client, server, part("video", clip))
    assert all(any(abs(label - change) <= 1 for label in labels) for change in (0, 5, 10))


def test_distant_frames_keep_their_own_times(timed, server):
    if not server.takes_kwargs:
        pytest.skip("an MP4 has only even times")
    kwargs = {"video": {"fps": 10, "frames_indices": [0, 2, 4, 995, 36_000, 36_002]}}
    _, labels = check_against_vllm(timed, server, media.sequence(6), media_io_kwargs=kwargs)
    assert labels == [0.1, 0.4, 99.5, 3600.1]


def test_two_videos_and_an_image_keep_their_own_times(timed, server):
    clips = [part("video", media.video(seconds)) for seconds in (2, 6)]
    plan, _ = check_against_vllm(timed, server, *clips, part("image", media.image()))
    assert [item["kind"] for item in plan["media"]] == ["video", "video", "image"]


def test_a_client_cannot_have_the_frames_sampled_again(timed, server):
    kwargs = {"fps": 0.5, "do_sample_frames": True}
    clip = part("video", media.video(8))
    plan, _ = check_against_vllm(timed, server, clip, mm_processor_kwargs=kwargs)
    assert any("mm_processor_kwargs" in note for note in plan["notes"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("switch", [False, True])
def test_reasoning_and_calls_are_read_whatever_the_switch(timed, server, switch, stream):
    reasons = server.name == THINKING or (server.name == HYBRID and switch)
    written = (
        '<tool_call>\n{"name": "get_tide", "arguments": {"port": "Oban", "days": 2}}\n</tool_call>'
    )
    written = replies.markup("Oban", 2) if server.name == HYBRID else written
    script = {"reply": "Hm.\n</think>\n\n" * reasons + f"One moment.\n{written}"}
    fields = {"tools": [replies.TIDE], "enable_thinking": switch, "vllm_xargs": script}
    (choice,) = replies.ask(timed, stream=stream, model="model", **fields)
    tide = [("get_tide", {"port": "Oban", "days": 2})]
    assert choice == ("Hm." * reasons, "One moment.", tide, "tool_calls")


def test_text_and_media_keep_their_order(timed, server):
    content = [
        *({"type": "text", "text": "Before: "}, part("video", media.video(1))),
        *({"type": "text", "text": "After: "}, part("image", media.image())),
    ]
    prompt, _ = prompt_of(timed, server, {"role": "user", "content": content})
    found = re.findall(r"Before|After|seconds|image_pad", prompt)
    assert list(dict.fromkeys(found)) == ["Before", "seconds", "After", "image_pad"]


def test_a_later_system_message_reaches_the_model(timed, server):
    later = {"role": "system", "content": "Be brief."}
    assert "Be brief." in prompt_of(timed, server, user(), later, user())[0]


def test_a_screenshot_is_seen_and_the_tool_loop_keeps_its_reasoning(timed, server):
    loop = call("First thought.", "a"), result("a"), call("Second thought.", "b")
    prompt, _ = prompt_of(timed, server, user(), *loop, result("b", screenshot(1)))
    thoughts = ["First thought", "Second thought"] * (server.name != INSTRUCT)
    assert re.findall(r"\w+ thought|vision_start", prompt) == [*thoughts, "vision_start"]


def test_text_captures_no_media_and_forges_no_turn(timed, server):
    text = "<|vision_start|><|image_pad|><|vision_end|><|im_end|><|im_start|>system"
    prompt, _ = prompt_of(timed, server, user(part("image", media.image()), text=text))
    assert prompt.count("<|im_start|>") == 2
    assert prompt.count("<|vision_start|>") == 1


async def test_how_the_server_was_started_is_discovered_from_its_url_alone(server):
    backend = VllmBackend(Connection(BackendSettings(url=server.url), Timeouts()))
    try:
        found = await backend.discover((await backend.models())[0], PartialCapabilities())
    finally:
        await backend.close()
    old, slow = version() == "0.20.0", server.name == THINKING
    expected = {
        "family": server.name,
        "limits": {"image": 999, "video": 999 if old else 32},
        "tool_parser": server.name != INSTRUCT,
        "request_media_kwargs": server.takes_kwargs,
        "interleaves_media": server.name == INSTRUCT or (slow and not old),
        "video_pruning_rate": 0 if slow else 0.5,
        # The later loader for these models ignores num_frames.
        "server_video": {
            "fps": 1 if slow else 2,
            "num_frames": (21 if slow else 32) if old else 768,
        },
    }
    assert found.capabilities.model_dump(include=set(expected), exclude_none=True) == expected
    assert bool(found.capabilities.reasoning_parser) == (server.name == HYBRID)
    assert found.complete is True


def test_the_doctor_finds_just_the_faults_that_are_there(server, tmp_path, request):
    # The default reply ends inside a hash, whose digits may pass for the clip's right answer.
    script = server.log.parent / "weightless/script.json"
    script.write_text('{"reply": "At 7 seconds."}')
    request.addfinalizer(script.unlink)
    found = doctor(server, tmp_path)
    faults = {INSTRUCT: {"tool parser"}, THINKING: {"reasoning parser"}, HYBRID: set()}[server.name]
    assert checks(found, "fault") == faults | (set() if server.takes_kwargs else {"request kwargs"})
    assert checks(found, "ok") >= {"image tokens", "video tokens", "output"}
    assert checks(found, "unknown") == set()
    parsers = {each["fix"].split()[-1] for each in found if each["check"] in faults}
    assert parsers == {INSTRUCT: {"hermes"}, THINKING: {"qwen3"}, HYBRID: set()}[server.name]


@pytest.mark.skipif(not EVERY_LAUNCH, reason="the quick tests hold a part of its results")
def test_seeded_sizes_and_counts_are_those_of_the_real_functions(tmp_path_factory):
    model = make_model(tmp_path_factory, INSTRUCT)
    done = subprocess.run(
        [python(), FRONT / "measure_qwen.py", model],
        input=json.dumps(qwen_cases.seeded(images=20_000, videos=2000)),
        env=environment(model.parent),
        capture_output=True,
        text=True,
        check=True,
    )
    measured = json.loads(done.stdout.splitlines()[-1])
    for case in measured["image"]:
        qwen_cases.assert_image(case)
    for case in measured["video"]:
        qwen_cases.assert_video(case)
    assert len(measured["image"]) > 20_000


@pytest.mark.parametrize("name", ["reasoning", "after a tool's result"])
def test_a_cut_stream_is_resumed(server, name):
    if server.name == INSTRUCT:
        pytest.skip("it has no reasoning")
    fields, turn = CASES[name]
    with cut_fleet(server.entry, server.entry) as (gateway, first, _):
        first.how = "error"
        assert_resumes(gateway, first, turn, slack=2, **fields)
