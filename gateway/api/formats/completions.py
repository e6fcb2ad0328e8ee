"""Encode updates as text completions."""

from gateway.api.formats.chat import StreamEncoder, gather, whole_reply
from gateway.chat.request import ChatRequest, Json
from gateway.exchange import Report
from gateway.reply.events import Finish, Step, Update, text_of

_KIND = "text_completion"


class CompletionEncoder(StreamEncoder):
    kind, id_prefix = _KIND, "cmpl"

    def _choices(self, step: Step) -> list[Json]:
        return [_choice(step.choice, [step])]


def whole_text(request: ChatRequest, updates: list[Update], report: Report) -> Json:
    return whole_reply(request, _KIND, updates, _choice, report)


def _choice(index: int, steps: list[Step]) -> Json:
    events = [event for step in steps for event in step.events]
    reason = next((event.reason for event in events if isinstance(event, Finish)), None)
    choice = {"index": index, "text": text_of(events), "logprobs": None, "finish_reason": reason}
    for step in steps:
        gather(choice, step.choice_fields)
    return choice
