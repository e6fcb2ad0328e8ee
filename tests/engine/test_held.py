"""What is held of a reply that is not streamed."""

from gateway.core.events import ChoiceDelta, Chunk, ReasoningDelta, TextDelta, Usage, text_of
from gateway.engine.held import JOIN_CHUNKS, HeldOutput


def hold(deltas):
    output = HeldOutput(stream=False)
    for count, delta in enumerate(deltas):
        assert output.hold([Chunk([delta], {"id": "1"}, Usage(1, count))]) == []
    return [delta for chunk in output.held for delta in chunk.choices]


def test_the_tokens_of_interleaved_choices_are_joined():
    tokens = JOIN_CHUNKS
    held = hold(
        ChoiceDelta(index, [TextDelta(f"{index}:{at} ")], {"logprobs": None})
        for at in range(tokens)
        for index in range(16)
    )
    assert len(held) == 16 * 16
    for index in range(16):
        events = [event for delta in held if delta.index == index for event in delta.events]
        assert text_of(events) == "".join(f"{index}:{at} " for at in range(tokens))


def test_kinds_of_text_and_deltas_with_logprobs_stay_apart():
    scored = ChoiceDelta(0, [TextDelta("c")], {"logprobs": {"content": []}})
    first = [ChoiceDelta(0, [ReasoningDelta("a")]), ChoiceDelta(0, [TextDelta("b")]), scored]
    rest = [ChoiceDelta(0, [TextDelta("d")]) for _ in range(JOIN_CHUNKS - 3)]
    assert [delta.events for delta in hold(first + rest)] == [
        [ReasoningDelta("a"), TextDelta("b")],
        [TextDelta("c")],
        [TextDelta("d" * len(rest))],
    ]
