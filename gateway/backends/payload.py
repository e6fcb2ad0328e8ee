"""Carry out a plan: the chat-completions body for one backend. No I/O."""

from collections.abc import Sequence
from pathlib import Path

from gateway.backends.base import FRAME_TIMES, Attachment
from gateway.chat.defuse import Defuser
from gateway.chat.request import QUOTED, ChatRequest, Json
from gateway.chat.tool_results import with_media_turns
from gateway.chat.turns import arrange
from gateway.fit.pieces import VideoForm
from gateway.fit.plan import Plan


def build_payload(
    request: ChatRequest, plan: Plan, rendered: Sequence[Path | str], model: str, notes: list[str]
) -> Json:
    """`rendered` holds, for each of the plan's pieces, the file of its data URL or its text."""
    if request.task == "completion":
        return _completion(request, model)
    generation, family = plan.generation, plan.backend.family
    payload = {**request.fields, **generation.sampling, "model": model}
    kwargs = (payload.pop("chat_template_kwargs", None) or {}) | generation.template_kwargs
    if generation.thinking is not None:
        # Always sent: with a server default that we cannot see, raw text could not be read.
        kwargs["enable_thinking"] = generation.thinking
    messages, moved = _messages(request, plan, rendered)
    if moved:
        messages, kwargs = with_media_turns(messages, moved, kwargs, family)
    kinds = sorted({piece.kind for piece in plan.media})
    defuser = Defuser(family, kinds, obey_switch=generation.obey_switch)
    payload["messages"] = arrange([defuser.message(each) for each in messages], family, notes)
    if request.tools:
        payload["tools"] = defuser.tools(payload["tools"])
    notes += defuser.note()
    if kwargs:
        payload["chat_template_kwargs"] = kwargs

    if generation.budget is not None:
        payload["thinking_token_budget"] = generation.budget
    if plan.max_tokens != request.max_tokens:
        for key in ("max_tokens", "max_completion_tokens"):
            if payload.get(key) is not None:
                payload[key] = plan.max_tokens
    usage = {"include_usage": True}
    if request.stops and generation.thinking:
        # They would fire inside the thought. A stream lets us stop the model, and know its usage.
        del payload["stop"]
        if payload.get("prompt_logprobs") is None and not payload.get("use_beam_search"):
            payload["stream"], usage["continuous_usage_stats"] = True, True
    if payload.get("stream"):
        payload["stream_options"] = (payload.get("stream_options") or {}) | usage
    if request.tools and not plan.backend.tool_parser:
        # Any other choice is a 400. The tools still reach the template, and we parse the calls.
        payload["tool_choice"] = "none"
    if plan.backend.request_media_kwargs:
        payload |= request.media_kwargs
        if clock := _video_kwargs(plan):
            payload["media_io_kwargs"] = payload.get("media_io_kwargs", {}) | {"video": clock}
    return payload


def _completion(request: ChatRequest, model: str) -> Json:
    payload: Json = request.fields | {"model": model}
    if request.stream:
        payload["stream_options"] = (payload.get("stream_options") or {}) | {"include_usage": True}
    return payload


def _messages(
    request: ChatRequest, plan: Plan, rendered: Sequence[Path | str]
) -> tuple[list[Json], dict[int, list[Json]]]:
    """The messages with their media in place, and the media taken out of each tool result."""
    parts: dict[int, dict[int, list[Json]]] = {}
    moved: dict[int, list[Json]] = {}
    for piece, content in zip(plan.pieces, rendered, strict=True):
        part, key = piece.part, f"{piece.kind}_url"
        place = parts.setdefault(part.message, {}).setdefault(part.index, [])
        if isinstance(content, str):
            place.append(_text(content) | {QUOTED: True})
            continue
        if request.messages[part.message]["role"] == "tool":
            if not place:
                place.append(_text(f"[The {piece.kind} is attached to the next user message.]\n"))
            place = moved.setdefault(part.message, [])
        extra = part.extra if piece.kind == part.declared else {}
        if plan.backend.video_as_images and isinstance(piece.form, VideoForm):
            extra = {FRAME_TIMES: piece.form.frames.times_ms}
        place.append({"type": key, key: {**extra, "url": Attachment(content)}})
    for entry in plan.omitted:
        line = _text(f"[An earlier {entry.kind} was omitted here.]\n")
        parts.setdefault(entry.part.message, {})[entry.part.index] = [line]

    messages = list(request.messages)
    for at, replaced in parts.items():
        numbered = enumerate(messages[at]["content"])
        flat = [new for index, old in numbered for new in replaced.get(index, [old])]
        messages[at] = messages[at] | {"content": flat}
    return messages, moved


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _video_kwargs(plan: Plan) -> Json | None:
    videos = [piece.form.frames for piece in plan.pieces if isinstance(piece.form, VideoForm)]
    sequence = next((frames for frames in videos if frames.period_ms is None), None)
    if sequence is None:
        return None
    # At 1000 fps an index is a millisecond. Without num_frames vLLM cuts every video at 32.
    return {
        "fps": 1000,
        "frames_indices": list(sequence.times_ms),
        "num_frames": max(len(frames.picks) for frames in videos),
    }
