"""A reply that is cut anywhere, and continued from its prefill, parses as the uncut one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.events import ReasoningDelta, TextDelta, ToolCallDelta
from gateway.parsing.resume import ContinuationRewriter, prefill_for, shown_content
from gateway.parsing.unescape import EscapedWord
from tests.support.reading import REPLY_WORDS, events_of, reader_for
from tests.support.replies import TIDE
from tests.support.stand_in import delta

OPENING = "<think>\n"
NEW_ESCAPES = frozenset([EscapedWord("<image>", 1)])


def parse(parser, chunks):
    return [event for chunk in chunks for event in events_of(parser.feed(chunk))]


def summary(events):
    texts = (
        "".join(event.text for event in events if isinstance(event, kind))
        for kind in (ReasoningDelta, TextDelta)
    )
    calls = [(e.index, e.name, e.arguments) for e in events if isinstance(e, ToolCallDelta)]
    return *texts, calls, events[-1]


@pytest.mark.parametrize("rewinds", [False, True])
@settings(max_examples=300)
@given(words=st.lists(st.sampled_from(REPLY_WORDS), max_size=20), data=st.data())
def test_nothing_is_doubled_or_lost(rewinds, words, data):
    text, fields = "So " + "".join(words), {"tools": [TIDE], "stop": "END"}
    uncut = reader_for(fields)
    whole = parse(uncut, [delta(content=text), delta("stop")]) + events_of(uncut.close())

    parser = reader_for(fields, kept_bytes=2**20)
    events = parse(parser, [delta(content=text[: data.draw(st.integers(1, len(text)))])])
    if not parser.ending(0):
        written = parser.written(0)
        content = shown_content(written, parser.config) if rewinds else written.content
        prefill = prefill_for(written, content, parser.config, opens=True, prefilled=False)
        assert (OPENING + text).startswith(prefill.text)
        restored = parser.restore(0, content, NEW_ESCAPES)
        restored.expect_continuation(in_reasoning=prefill.in_reasoning, raw=True)
        rest = [delta(content=(OPENING + text)[len(prefill.text) :]), delta("stop")]
        events += parse(parser, ContinuationRewriter(0, prefill, {}).rewrite(rest))
    assert summary(events + events_of(parser.close())) == summary(whole)
