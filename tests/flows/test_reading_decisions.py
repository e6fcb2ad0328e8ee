"""The packing of passages into parts, and the merging of findings, for any lengths."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.media import Size, StoredFile
from gateway.flows.reading.excerpts import Block, LabelledImage, Location, Position, pack
from gateway.flows.reading.findings import PartFinding, findings_of, plan_merges, tokens_of
from gateway.flows.reading.selection import share_room
from gateway.flows.reading.sizes import PartSize
from gateway.media.types import ImageSpec, Page, Passage

SPEC = ImageSpec(StoredFile(Path(), ""), Size(1, 1))
HERE = Location(Position(line=1), Position(line=2))
SIZE = PartSize([], None, [], tokens=6000, finding_tokens=800, images=0)


def page(number, **fields):
    return Page(number, Size(0, 0), (0, 0), 0, False, 0, **fields)


@given(
    st.lists(
        st.lists(
            st.tuples(st.integers(1, 200), st.lists(st.integers(1, 1500), max_size=3)),
            min_size=1,
            max_size=9,
        ),
        max_size=30,
    ),
    st.integers(0, 4),
)
def test_packing_keeps_every_passage_in_order_and_within_the_limits(pages, slots):
    blocks = []
    for own in pages:
        same = page(len(blocks))
        for tokens, images in own:
            passage = Passage((len(blocks), 1), tokens, 1, 1, None)
            shown = tuple(LabelledImage("", SPEC, cost) for cost in images)
            blocks.append(Block(passage, HERE, tokens, same, shown))
    excerpts = pack(blocks, 1000, slots)
    assert [b.passage for excerpt in excerpts for b in excerpt] == [b.passage for b in blocks]
    for excerpt in excerpts:
        images = [image for block in excerpt for image in block.images]
        assert len(images) <= slots
        assert sum(each.tokens for each in (*excerpt, *images)) <= 1000


@given(st.lists(st.integers(10, 800), min_size=1, max_size=400), st.integers(100, 5000))
def test_merges_reach_the_room_in_few_rounds_even_if_every_reply_is_full(lengths, room):
    findings = [PartFinding(HERE, "", tokens) for tokens in lengths]
    for _ in range(5):
        if tokens_of(findings) <= room:
            break
        merges = plan_merges(findings, room, SIZE)
        assert [finding for merge in merges for finding in merge.findings] == findings
        assert max(tokens_of(merge.findings) for merge in merges) <= SIZE.tokens
        findings = [
            finding
            for merge in merges
            for finding in (
                [PartFinding(HERE, "", merge.max_tokens)] if merge.is_needed else merge.findings
            )
        ]
    assert tokens_of(findings) <= room


def test_room_that_one_does_not_need_goes_to_the_others():
    assert share_room(1000, [900, 100, 900]) == [450, 100, 450]


@pytest.mark.parametrize("text", ["Nothing relevant.", "**nothing relevant**"])
def test_a_part_with_nothing_has_no_finding(text):
    assert findings_of(HERE, text, 1) == []


def test_a_reply_that_goes_on_after_nothing_is_kept():
    assert findings_of(HERE, "Nothing relevant, but for the fee on page 3.", 1)


SHEET = page(2, unit="sheet", title="Costs")


@pytest.mark.parametrize(
    ("first", "last", "text"),
    [
        (Position(page(3)), Position(page(3)), "page 3"),
        (Position(page(3)), Position(page(9)), "pages 3-9"),
        (Position(page(3), 40), Position(page(9)), "page 3, line 40 to page 9"),
        (Position(SHEET, 5), Position(SHEET, 90), 'sheet 2 "Costs", lines 5-90'),
        (Position(line=5), Position(line=90), "lines 5-90"),
        (Position(time_s=0), Position(time_s=95), "0-95 s"),
    ],
)
def test_a_location_reads_as_people_write_it(first, last, text):
    assert str(Location(first, last)) == text
