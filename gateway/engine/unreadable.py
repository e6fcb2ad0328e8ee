"""Leave out an earlier turn's media that cannot be read, so that the conversation can go on.

Clients resend their whole history, and few let a user take a broken file or a dead link out of it.
"""

from dataclasses import replace
from functools import cached_property

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Content, Media, Request, Text
from gateway.engine.interface import PreparedRequest


class UnreadableMedia:
    """Collects the faults of one request's answered media."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.faults: dict[str, str] = {}  # by the part's path

    def record(self, error: InvalidRequestError) -> bool:
        """Record a part's fault, and return True, if the request can go on without that part."""
        if error.param is None or error.param not in self._answered:
            return False
        self.faults.setdefault(error.param, error.message.removeprefix(f"{error.param}: "))
        return True

    def leave_out(self, prepared: PreparedRequest) -> PreparedRequest:
        """Return the request with a line of text in place of each such part, and a note on it."""
        request, faults = prepared.request, self.faults
        if not (broken := [part for part in request.media if part.param in faults]):
            return prepared
        messages = list(request.messages)
        for at in {part.message for part in broken}:
            messages[at] = messages[at].with_content(map(self._replaced, messages[at].content))
        notes = (
            f"{part.param}: this earlier {part.declared or 'file'} was omitted, since it cannot be "
            f"read. {faults[part.param]}"
            for part in broken
        )
        return replace(
            prepared,
            request=replace(request, messages=messages, notes=(*request.notes, *notes)),
            probed=[entry for entry in prepared.probed if entry.part.param not in faults],
            items=[item for item in prepared.items if item.part.param not in faults],
        )

    def _replaced(self, part: Content) -> Content:
        if isinstance(part, Media) and part.param in self.faults:
            return Text(part.unreadable_text)
        return part

    @cached_property
    def _answered(self) -> set[str]:
        """The paths of the parts before an answer, and of a tool's before a new question.

        A prefill answers nothing yet, and a user's question may span several messages.
        """
        request = self._request
        if request.options.overflow == "reject":
            return set()
        history = request.messages[:-1] if request.prefilled else request.messages
        last = {message.role: at for at, message in enumerate(history)}
        answer, question = last.get("assistant", 0), last.get("user", 0)
        return {
            part.param
            for part in request.media
            if part.message < answer
            or (part.message < question and request.messages[part.message].role == "tool")
        }
