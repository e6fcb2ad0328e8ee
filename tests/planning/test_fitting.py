"""Properties of plans that hold for any document, recording or pattern of change."""

import re
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import InvalidRequestError
from gateway.core.media import Size
from gateway.media.types import LOUDNESS_HOP
from gateway.media.video.change import Change
from gateway.media.video.ranking import rank_groups
from gateway.planning.audio import cut_at_pauses
from gateway.planning.budget import decoded_bytes
from gateway.planning.parts import cost_of
from gateway.planning.video import choose_frames
from tests.support.plans import ANSWER, SCAN, audio, backend, document, image, plan, video


@given(
    st.lists(st.sampled_from([SCAN, 0, 30, 700, 2500]), min_size=1, max_size=60),
    st.sampled_from([0, 1, 3, 999]),
    st.sampled_from([8192, 16384, 131072]),
)
def test_every_page_is_sent_once_or_a_range_that_fits_is_named(pages, slots, context):
    capabilities = {"limits": {"image": slots}, "max_model_len": context}
    try:
        made = plan([document(*pages)], capabilities)
    except InvalidRequestError as error:
        named = re.search(r'"(\d+)-?(\d*)" would fit', error.message)
        if named is None:
            assert slots == 0
            assert set(pages) == {SCAN}
            return
        first, last = int(named[1]), int(named[2] or named[1])
        made = plan([document(*pages[first - 1 : last], first=first)], capabilities)
    else:
        first, last = 1, len(pages)
    *images, text = (planned.spec for planned in made.parts)
    assert sorted([spec.page for spec in images] + list(text.pages)) == list(range(first, last + 1))
    assert len(images) <= slots
    assert all(pages[number - 1] is not SCAN for number in text.pages)
    assert cost_of(made.parts) < context


def test_a_new_scan_takes_the_slot_of_an_old_image():
    made = plan([image(), audio(1), ANSWER, document(SCAN)], {"limits": {"image": 1}})
    assert [entry.kind for entry in made.omitted] == ["image"]


def test_an_old_document_falls_back_to_its_text_for_a_new_image():
    made = plan([document(50, 50), ANSWER, image()], {"limits": {"image": 1}})
    assert [(planned.part.message, planned.kind) for planned in made.parts] == [
        (0, "text"),
        (2, "image"),
    ]


def test_a_page_too_large_to_read_as_an_image_goes_as_text_too():
    info = document(50, 50)
    poster = replace(info.pages[1], size=Size(7022, 4967))
    *images, text = plan([replace(info, pages=(info.pages[0], poster))], {}).parts
    assert [planned.spec.page for planned in images] == [1, 2]
    assert text.spec.pages == (2,)


def test_page_images_stay_under_vllms_cap_on_decoded_bytes():
    made = plan([document(*[50] * 300)], {"max_model_len": 1_000_000})
    assert 50e6 < sum(planned.spec.size.area for planned in made.media) < 715_827_880 / 9
    assert "cap on decoded media" in made.notes[0]


@pytest.mark.parametrize(
    ("turns", "words"),
    [([image(1824, 1824)] * 25, "shrunk"), ([video(256)] * 4, "thinned")],
    ids=["images", "videos"],
)
def test_all_of_a_requests_media_shares_the_cap_on_decoded_bytes(turns, words):
    capabilities = {"max_model_len": 1_000_000, "server_video": {"num_frames": 256}}
    made = plan(turns, capabilities)
    assert 0.5 < decoded_bytes(made.parts, made.backend) / 715_827_880 <= 1
    assert words in made.notes[0]
    assert "the backend's cap on decoded media" in made.notes[0]
    assert plan(turns, capabilities | {"max_decoded_bytes": 0}).loss == 0
    with pytest.raises(InvalidRequestError, match="bytes when decoded, and the limit is 715827880"):
        plan(turns, capabilities, gateway={"overflow": "reject"})


@given(st.integers(2, 256), st.integers(1000, 40_000), st.sampled_from([0, 0.5]))
def test_a_prompt_keeps_within_the_trusted_context_and_the_answer_need_not(frames, trusted, rate):
    capabilities = {"max_model_len": 131072, "trusted_context": trusted, "video_pruning_rate": rate}
    made = plan([video(frames)], capabilities, max_tokens=50_000)
    assert made.prompt_tokens <= trusted
    assert made.max_tokens == 50_000
    unthinned = len(made.parts[0].spec.frames.picks) == frames
    assert unthinned != any("to fit the trusted context" in note for note in made.notes)


def test_a_server_that_prunes_takes_every_frame_of_a_minute_in_16k():
    plain, pruning = (
        plan([video(120)], {"max_model_len": 16384, "video_pruning_rate": rate})
        for rate in (0, 0.5)
    )
    assert len(plain.parts[0].spec.frames.picks) == 60
    assert plain.prompt_tokens < 12288
    assert len(pruning.parts[0].spec.frames.picks) == 120
    assert pruning.notes == []


@given(st.binary(min_size=1, max_size=400), st.integers(2000, 90_000), st.integers(0, 3))
def test_cuts_keep_every_piece_within_the_limit_and_the_slots(loudness, longest, spare):
    sound = replace(audio(0), samples=len(loudness) * LOUDNESS_HOP + 7, loudness=loudness)
    slots = -(-sound.samples // longest) + spare
    cuts = cut_at_pauses(sound, longest, slots)
    assert len(cuts) < slots
    assert all(0 < end - first <= longest for first, end in pairwise([0, *cuts, sound.samples]))


@given(
    st.lists(st.booleans(), max_size=80),
    st.integers(1, 80),
    st.sampled_from([0, 0.3, 0.5, 0.75]),
)
def test_frames_go_in_neighbouring_pairs_within_the_budget(changed, cap, rate):
    count = len(changed) + 1
    moments = [sample for sample, flag in enumerate([True, *changed]) if flag]
    changes = (Change(at, np.full((3, 8, 8), at * 37 % 256, np.uint8)) for at in moments)
    info, _ = video(count, groups=rank_groups(changes, count, 2))
    server = backend(video_pruning_rate=rate)
    picks = choose_frames(info, server, cap, 1, mp4=False).picks
    assert picks[0] == 0
    assert list(picks) == sorted(set(picks))
    assert len(picks) <= cap
    if cap >= count:
        ranked = set(chain(*info.groups))
        assert {*moments, count - 1} <= ranked <= set(picks)
        assert len(picks) == count or len(ranked) <= len(picks) * (1 - rate) + 1
    if cap > 5 and (cap >= count or not rate):
        assert all(b - a == 1 for a, b in zip(picks[::2], picks[1::2], strict=False))


@pytest.mark.parametrize("pages", ["0", "3-1", "a", "1,,2", "", [], True, 1.5, [[1]], "1-2-3"])
def test_a_bad_page_range_is_refused_by_name(pages):
    with pytest.raises(InvalidRequestError, match=r"^gateway\.document\.pages: "):
        plan([], {}, gateway={"document": {"pages": pages}})
