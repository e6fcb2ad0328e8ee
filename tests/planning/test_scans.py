"""Plans for sparse and dense scans: their notes, their counts, and what the model is told."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends.payload import build_payload
from gateway.families.omni import Omni, _label_tokens
from gateway.formats.chat.decode import decode_chat
from gateway.media.types import AnalysedMedia, ProbedMedia, ProbeResult
from gateway.planning.plan import make_plan
from gateway.planning.savings import frame_fates, tokens_before
from tests.support import media, plans, scenes
from tests.support.agents import call, result
from tests.support.conversations import says, text
from tests.support.media import part, user
from tests.support.plans import ANSWER, dense_scan, plan, sparse_scan, video
from tests.support.prompt import render_prompt
from tests.support.stand_in import StandIn

MP4 = {"request_media_kwargs": False}
LINE = "[This video's samples are 14 s apart, so anything briefer may be missing.]\n"
VIDEO, IMAGE = part("video", b""), part("image", b"")
both_formats = pytest.mark.parametrize("content_format", ["openai", "string"])


def test_a_dense_scan_loses_nothing_and_counts_every_frame_that_it_scanned():
    made = plan([dense_scan()], {})
    assert made.notes == [
        "messages[0].content[0]: 7190 of the 7200 frames scanned (one every 0.5 s) were still, "
        "and were pruned."
    ]
    assert made.loss == 0
    assert made.parts[0].caption == ""
    assert frame_fates(made) == {"kept": 10, "still": 7190, "thinned": 0}


def test_changes_that_a_dense_scan_could_not_store_are_a_loss():
    made = plan([dense_scan(unstored_changed=30)], {})
    assert "thinned from 40 frames to 10" in made.notes[1]
    assert made.loss == 0.75
    assert frame_fates(made) == {"kept": 10, "still": 7160, "thinned": 30}


def test_a_dense_scan_at_its_limit_of_work_says_how_far_apart_it_looked():
    made = plan([replace(dense_scan(), offered=14_400)], {})
    assert "7200 of the video's 14400 frames were scanned (one every 0.5 s)" in made.notes[0]
    assert "0.5 s apart" in made.parts[0].caption


def test_the_cost_before_pruning_is_that_of_every_scanned_frame():
    made = plan([info := dense_scan()], {})
    before = tokens_before([AnalysedMedia(made.parts[0].part, info)], made)
    assert before == Omni().video_tokens(info.size, video(7200)[0].times_ms, 0)


@given(st.lists(st.integers(0, 2**31) | st.integers(9990, 10_000), max_size=120).map(sorted))
def test_labels_are_counted_as_if_each_were_written(times_ms):
    written = [f"{number}{time / 1000:.2f}" for number, time in enumerate(times_ms, 1)]
    assert _label_tokens(times_ms) == sum(len(label) + 6 for label in written)


@pytest.mark.parametrize("most", [32, 1000])
def test_an_mp4_of_a_dense_scan_is_even_and_covers_the_whole_video(most):
    info = dense_scan(range(100, 160, 2))
    frames = plan([info], MP4 | {"server_video": {"num_frames": most}}).parts[0].spec.frames
    times = [info.times_ms[pick] for pick in frames.picks]
    assert all(before < after for before, after in pairwise(times))
    assert times[-1] > 3_450_000
    assert all(abs(time - tick) <= 7000 for time, tick in zip(times, frames.times_ms, strict=True))


@pytest.mark.parametrize(
    ("info", "capabilities", "noted", "told"),
    [
        (sparse_scan(), {}, "14.063", "14"),
        (sparse_scan(pruned=False), {}, "14.063", "14"),
        (sparse_scan(pruned=False), {"max_frames": 64}, "56.252", "56"),
        (sparse_scan(), MP4, "112.504", "113"),
        (video(180)[0], MP4, "3", "3"),
        (video(120)[0], {"max_frames": 8, "video_as_images": True}, "7.5", "7.5"),
    ],
)
def test_the_note_and_the_prompt_say_how_far_apart_samples_are(info, capabilities, noted, told):
    made = plan([info], capabilities)
    assert f"(one every {noted} s)" in made.notes[0]
    assert f"samples are {told} s apart" in made.parts[0].caption


def test_a_short_video_whose_frames_stay_close_gets_the_note_and_no_line():
    made = plan([video(120)], MP4)
    assert "(one every 2 s)" in made.notes[0]
    assert not made.parts[0].caption


def test_the_line_is_counted_in_the_prompt_but_is_no_part():
    sparse = plan([info := sparse_scan()], {})
    whole = plan([replace(info, offered=256)], {})
    assert 15 < sparse.prompt_tokens - whole.prompt_tokens < 30
    assert [planned.kind for planned in sparse.parts] == ["video"]


def test_the_line_is_the_same_on_a_later_turn():
    first, later = (plan([sparse_scan(), *more], {}) for more in ([], [ANSWER]))
    assert first.parts[0].caption == later.parts[0].caption == LINE


def test_a_long_mp4_says_what_a_dense_scan_needs():
    assert "scan: full finds the brief events" in plan([sparse_scan()], MP4).notes[1]
    assert "scan: full" not in plan([video(120)], MP4).notes[1]


def prompt_for(content_format, *messages):
    request = decode_chat(json.dumps({"messages": messages}).encode(), 2**20)
    request = request.with_media(replace(each, source=plans.FILE) for each in request.media)
    items = [
        AnalysedMedia(each, sparse_scan(), sound=plans.audio(1))
        if each.declared == "video"
        else AnalysedMedia(each, plans.image())
        for each in request.media
    ]
    probed = [ProbedMedia(each, ProbeResult(each.declared)) for each in request.media]
    backend = plans.backend(template_prints_lists=content_format == "openai")
    made = make_plan(request, probed, items, backend)
    payload = build_payload(request, made, {each.spec: Path() for each in made.parts}, "omni")
    return render_prompt(payload.body, content_format)


@both_formats
@pytest.mark.parametrize("parts", [[VIDEO, text("Why?")], [text("Why?"), VIDEO]])
@pytest.mark.parametrize("later", [[], [says("assistant", "So."), says("user", "And?")]])
def test_the_line_stands_between_the_media_and_the_question(content_format, parts, later):
    prompt = prompt_for(content_format, says("user", parts), *later)
    assert f"user\n<video>\n<so_embedding>\n{LINE}Why?<|im_end|>" in prompt


@both_formats
def test_each_video_is_followed_by_its_own_line(content_format):
    prompt = prompt_for(content_format, says("user", [text("Why?"), VIDEO, VIDEO, IMAGE]))
    _, first, second = prompt.split("<video>")
    assert "14 s apart" in first
    assert second.index("113 s apart") < second.index("<image>") < second.index("Why?")


@both_formats
def test_a_tools_video_takes_its_line_with_it(content_format):
    prompt = prompt_for(content_format, user(), call("", "a"), result("a", VIDEO))
    assert f"<video>\n<so_embedding>\n{LINE}" in prompt


@pytest.mark.parametrize(
    ("given", "model", "options", "scan", "why"),
    [
        (lambda: part("video", media.video()), "omni", {"prune": False}, "full", "prune is false"),
        (lambda: part("video", media.video()), "strict", {}, "auto", "--trust-request-mm-kwargs"),
        (lambda: media.sequence(3), "omni", {}, "full", "only the frames that were sent"),
    ],
)
def test_a_scan_that_cannot_apply_gets_a_note(send, given, model, options, why, scan):
    _, notes = send(given(), model=model, gateway={"video": options | {"scan": scan}})
    assert why in notes.partition(f"scan: {scan} was not applied, because")[2]
    assert "not applied" not in send(given(), model=model, gateway={"video": options})[1]


def test_a_full_scan_prunes_where_the_operators_default_is_not_to(start):
    gateway = start(StandIn(), media={"video": {"prune": False}})
    still = user(part("video", scenes.screen(scenes.DARK, (41,), size=(320, 180))[0]))
    assert "were pruned" not in gateway.plan(still).notes
    assert "were pruned" in gateway.plan(still, gateway={"video": {"scan": "full"}}).notes
