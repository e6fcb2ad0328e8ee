"""Turn a conversation's items into the chat request that continues it."""

from dataclasses import replace

from gateway.chat.decode import build_request
from gateway.chat.messages import check_count
from gateway.chat.request import ChatRequest, Json, MediaPart
from gateway.chat.responses.items import parts_of
from gateway.chat.responses.turn import Turn
from gateway.errors import InvalidRequestError


def request_for(turn: Turn, items: list[Json], max_text_bytes: int) -> ChatRequest:
    """`items` is the whole conversation, with no references left. Its media keeps its order."""
    messages: list[Json] = []
    if instructions := turn.echo["instructions"]:
        messages.append({"role": "system", "content": instructions})
    media: list[MediaPart] = []
    for item in items:
        if item["type"] == "function_call_output":
            content = _content(item, len(messages), media)
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        elif item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": _content(item, len(messages), media)})
        else:
            _add_to_answer(item, messages)
    if not messages:
        raise InvalidRequestError("input is empty; send at least one item.", "input")
    last_answer = max((at for at, m in enumerate(messages) if m["role"] == "assistant"), default=-1)
    for part in media:
        part.old = part.message < last_answer
    notes = list(turn.notes)
    if any(item["type"] == "reasoning" and not thought_of(item) for item in items):
        notes.append("A reasoning item with no text was left out.")
    return build_request(turn.fields, messages, media, notes, max_text_bytes)


def text_chars(items: list[Json]) -> int:
    texts = [
        part.get("text") for item in items for part in parts_of(item) or item.get("summary", ())
    ]
    texts += [item.get("arguments") or item.get("output") for item in items]
    return sum(len(text) for text in texts if isinstance(text, str))


def thought_of(item: Json) -> str:
    return "\n".join(part["text"] for part in item.get("content") or item["summary"])


def _content(item: Json, at: int, media: list[MediaPart]) -> str | list[Json]:
    if isinstance(output := item.get("output"), str):
        return output
    content: list[Json] = []
    for index, part in enumerate(parts_of(item)):
        if "media" in part:
            media.append(replace(part["media"], message=at, index=index))
            check_count(len(media), media[-1].param)
        content.append({} if "media" in part else {"type": "text", "text": part["text"]})
    return content[0]["text"] if len(content) == 1 and content[0] else content


def _add_to_answer(item: Json, messages: list[Json]) -> None:
    """A thought, its text and its calls are items of their own here, and one message in chat."""
    thought = thought_of(item) if item["type"] == "reasoning" else None
    if thought == "":
        return
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    answer = messages[-1]
    if thought:
        answer["reasoning"] = _joined(answer.get("reasoning"), thought)
    elif item["type"] == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        call = {"id": item["call_id"], "type": "function", "function": function}
        answer.setdefault("tool_calls", []).append(call)
    else:
        answer["content"] = _joined(answer["content"], *(part["text"] for part in item["content"]))


def _joined(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))
