"""Decode a Messages body."""

from dataclasses import dataclass, replace

import msgspec

from gateway.core.errors import InvalidRequestError
from gateway.core.request import Message, Request, ToolCall
from gateway.families.tokens import estimate_prompt_tokens
from gateway.formats.fields import check_text_size, parse_object, required, unused_notes
from gateway.formats.messages.blocks import BILLING_NOTE, ConversationReader
from gateway.formats.messages.settings import translate
from gateway.formats.messages.tools import translate_tools
from gateway.formats.repairs import Repair
from gateway.formats.request import build_request


@dataclass(frozen=True)
class MessagesRequest(Request):
    """A Messages request, with how its reply is to show the reasoning."""

    omit_thinking: bool = False


def decode_messages(body: bytes, max_text_bytes: int, *, needs_max_tokens: bool) -> MessagesRequest:
    repairs: list[Repair] = []
    notes: list[str] = []
    unused: list[str] = []
    fields = parse_object(body, repairs)
    system, given = fields.pop("system", None), fields.pop("messages", None)
    reader = ConversationReader(notes, unused)
    messages = reader.read(system, required(given, list, "messages"))
    if not (given and messages):
        raise InvalidRequestError("messages is empty; send at least one.", "messages")
    if needs_max_tokens and fields.get("max_tokens") is None:
        required(None, int, "max_tokens")
    size = check_text_size([system, given, fields], reader.media, max_text_bytes)
    display = translate(fields, unused)
    translate_tools(fields, reader.loaded_tools, notes, unused, claude_code=BILLING_NOTE in notes)
    if _is_prefill(messages[-1]):
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    text_tokens = estimate_prompt_tokens(msgspec.json.encode([system, given, fields["tools"]]))
    notes = [*dict.fromkeys(notes), *unused_notes(unused)]
    request = build_request(
        Request, fields, messages, reader.media, text_tokens, size, notes, repairs
    )
    # Off unless asked for, since such a client takes the reply's first block for its text.
    thinking = replace(request.thinking, default=False, keep_history=display.keep_history)
    request = replace(request, thinking=thinking)
    return MessagesRequest(**vars(request), omit_thinking=display.omitted)


def _is_prefill(last: Message) -> bool:
    """Return whether the model is to continue this message, as Anthropic's do a final answer."""
    return last.role == "assistant" and not any(isinstance(p, ToolCall) for p in last.parts)
