"""Encode chunks as OpenAI's text completions."""

from gateway.core.events import ChoiceDelta, finish_reason, text_of
from gateway.core.request import Json
from gateway.formats.chat.encode import ChoicesEncoder, merge_into


class CompletionEncoder(ChoicesEncoder):
    id_prefix, body_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _streamed_choices(self, delta: ChoiceDelta) -> list[Json]:
        return [self._complete_choice(delta.index, [delta])]

    def _complete_choice(self, index: int, deltas: list[ChoiceDelta]) -> Json:
        events = [event for delta in deltas for event in delta.events]
        text, reason = text_of(events), finish_reason(events)
        choice = {"index": index, "text": text, "logprobs": None, "finish_reason": reason}
        for delta in deltas:
            merge_into(choice, delta.extra)
        return choice
