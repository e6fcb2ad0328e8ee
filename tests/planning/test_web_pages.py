"""Choosing between an HTML page's source and its readable text."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.core.errors import ContextError
from gateway.planning.parts import cost_of
from tests.support.plans import ANSWER, audio, image, plan, video, web_page

SMALL = {"max_model_len": 16384}


def forms(made):
    texts = (planned for planned in made.parts if planned.kind == "text")
    return ["source" if (0, 10) in planned.spec.runs else "readable" for planned in texts]


def test_a_page_that_fits_stays_source():
    made = plan([web_page(12_000, 500)], SMALL)
    assert forms(made) == ["source"]
    assert made.notes == []


@pytest.mark.parametrize("tokens", [16_000, 100_000])
def test_a_page_that_leaves_no_room_for_the_answer_goes_as_readable_text(tokens):
    made = plan([web_page(tokens, 500)], SMALL)
    assert forms(made) == ["readable"]
    assert "its readable text was sent" in made.notes[0]


def test_a_backend_that_holds_the_source_loses_less():
    page = web_page(100_000, 500)
    assert plan([page], {"max_model_len": 131072}).loss < plan([page], SMALL).loss


def test_overflow_reject_refuses_a_page_that_is_too_long_as_source():
    with pytest.raises(ContextError, match="readable text"):
        plan([web_page(100_000, 500)], SMALL, gateway={"overflow": "reject"})


def test_readable_text_that_is_too_long_is_refused_by_its_own_length():
    with pytest.raises(ContextError, match=r"needs 20\d{3} tokens"):
        plan([web_page(100_000, 20_000)], SMALL)


@pytest.mark.parametrize("tokens", [12_000, 100_000])
def test_an_earlier_image_is_not_dropped_for_markup(tokens):
    made = plan([image(), ANSWER, web_page(tokens, 500)], SMALL)
    assert made.omitted == []


def test_a_video_is_not_ruined_for_markup():
    made = plan([video(60), web_page(11_000, 500)], SMALL)
    assert len(made.parts[0].spec.frames.picks) == 60


def test_a_short_page_stays_source_beside_a_video_that_is_thinned_anyway():
    assert forms(plan([video(240), web_page(900, 100)], SMALL)) == ["source"]


def test_only_the_long_one_of_two_pages_goes_as_readable_text():
    made = plan([web_page(50_000, 500), web_page(5000, 500)], SMALL)
    assert forms(made) == ["readable", "source"]


def test_the_latest_page_stays_source_before_an_earlier_one():
    made = plan([web_page(7000, 500), ANSWER, web_page(8000, 500)], SMALL)
    assert forms(made) == ["readable", "source"]


@seed(7)
@given(st.lists(st.tuples(st.integers(1, 30_000), st.integers(1, 1500)), min_size=1, max_size=5))
def test_pages_whose_readable_text_fits_always_leave_room_for_the_answer(sizes):
    made = plan([audio(60), *(web_page(*size) for size in sizes)], SMALL)
    assert cost_of(made.parts) <= 16384 - 4096
