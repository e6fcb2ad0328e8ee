"""Carry out a plan: write the chat-completions body for one backend. No I/O.

The messages get their rendered media, are escaped, and are arranged as the family's template
needs them. Each change that a client could notice comes back as a note.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from gateway.backends.base import FRAME_TIMES, Attachment
from gateway.backends.escape import SpecialTokenEscaper
from gateway.backends.omni_prompt import fold_answers, place_media
from gateway.backends.prefill import CONTINUE, with_prefill
from gateway.core.media import MEDIA_KINDS, StoredFile
from gateway.core.request import (
    Content,
    Json,
    Media,
    Message,
    Reasoning,
    Request,
    Text,
    ToolResult,
)
from gateway.families.base import Family
from gateway.families.template import (
    REASONING_KEYS,
    has_omni_template,
    prefill_text,
    template_message,
    template_tools,
    texts_of,
)
from gateway.media.cache.keys import key_for
from gateway.media.types import RenderSpec, VideoSpec
from gateway.parsing.prefill import ends_in_reasoning
from gateway.parsing.resume import Prefill
from gateway.parsing.unescape import Escapes
from gateway.planning.generation import without_frame_sampling
from gateway.planning.parts import PlannedPart
from gateway.planning.plan import Plan

Rendered = Mapping[RenderSpec, Path | str]  # each spec's text, or the file of its data URL
_MAX_TOKENS_KEYS = ("max_tokens", "max_completion_tokens")
_RESULT_OPEN, _RESULT_CLOSE = "<tool_response>", "</tool_response>"


class Payload(NamedTuple):
    body: Json
    notes: list[str]  # on what had to change in the conversation
    escapes: Escapes | None = None


def build_payload(
    request: Request, plan: Plan, rendered: Rendered, model: str, written: Prefill | None = None
) -> Payload:
    """Return the body for the plan's backend. `written` is a cut chat reply, for it to continue."""
    if request.task == "completion":
        return Payload(_completion_payload(request, model), [])
    if request.prefilled and ends_in_reasoning(prefill_text(request)):
        # Whatever the switch says, the server must expect </think>.
        plan = replace(plan, generation=structs.replace(plan.generation, thinking=True))
    generation, family = plan.generation, plan.backend.family
    payload = {**request.extra, **generation.sampling, "model": model}
    kwargs = (payload.pop("chat_template_kwargs", None) or {}) | generation.template_kwargs
    if generation.thinking is not None:
        # Always sent: with a server default that we cannot see, raw text could not be read.
        kwargs["enable_thinking"] = generation.thinking

    messages, moved = _insert_media(request, plan, rendered)
    if moved:
        messages, kwargs = _move_tool_media(messages, moved, kwargs, family)
    kinds = sorted({planned.kind for planned in plan.media})
    fold, backend = _folds_answers(request, plan), plan.backend
    places_media = _uses_omni_template(request, plan) and not backend.interleaves_media
    if captions := {each.part.param: each.caption for each in plan.parts if each.caption}:
        messages = [_captioned(m, captions, question_last=fold or places_media) for m in messages]
    escaper = SpecialTokenEscaper(
        family, kinds, obey_switch=generation.obey_switch, fold_answers=fold
    )
    prefill = messages[-1] if request.prefilled and messages[-1].role == "assistant" else None
    messages, notes = _arrange(
        [escaper.content(m, is_prefill=m is prefill) for m in messages], family
    )
    turns = [escaper.fields(template_message(m, _attachment)) for m in messages]
    if written:
        text, reasoning = map(escaper.written, (written.text, written.reasoning))
        written = replace(written, text=text, reasoning=reasoning)
        thinking = generation.thinking
        turns = with_prefill(turns, written, family, prefilled=request.prefilled, thinking=thinking)
        payload |= CONTINUE
    if fold:
        prefilled = request.prefilled or bool(written)
        turns, kwargs, folding_notes = fold_answers(turns, kwargs, prefilled=prefilled)
        notes += folding_notes
        if payload.get("echo") and not echoes(request, plan):
            del payload["echo"]
            notes.append("echo was not applied: this server's template prints answers as lists.")
    elif kinds and places_media:
        turns = [place_media(turn, prints_lists=backend.template_prints_lists) for turn in turns]
    elif kinds and family.inline_placeholder and not backend.interleaves_media:
        turns = [_with_placeholders(turn, family.inline_placeholder) for turn in turns]
    payload["messages"] = turns
    if request.tools:
        payload["tools"] = escaper.tools(template_tools(request.tools))
        payload |= escaper.tools([_tool_fields(request, plan)])[0]  # a named tool is escaped alike

    if kwargs:
        payload["chat_template_kwargs"] = kwargs
    if request.stops and generation.thinking:
        # They would fire inside the reasoning, so the parser applies them.
        payload.pop("stop", None)
    if request.max_tokens and not plan.max_tokens:
        payload = {key: value for key, value in payload.items() if key not in _MAX_TOKENS_KEYS}
    payload |= _generation_fields(request, plan)
    if plan.backend.request_media_kwargs:
        payload |= request.media_kwargs
        if clock := _video_kwargs(plan):
            payload["media_io_kwargs"] = payload.get("media_io_kwargs", {}) | {"video": clock}
            if family.mp4_fps:
                # If the client or the server's flags ask for it, the processor thins timed frames.
                given = without_frame_sampling(payload.get("mm_processor_kwargs", {}))
                payload["mm_processor_kwargs"] = given | {"do_sample_frames": False}
    return Payload(payload, notes + escaper.notes, escaper.escapes)


def echoes(request: Request, plan: Plan) -> bool:
    """Whether `echo` is applied. For a folded answer, vLLM would repeat the whole conversation."""
    folded = _folds_answers(request, plan) and request.messages[-1].role == "assistant"
    return bool(request.extra.get("echo")) and not folded


def _uses_omni_template(request: Request, plan: Plan) -> bool:
    return has_omni_template(plan.backend.family) and not request.extra.get("chat_template")


def _folds_answers(request: Request, plan: Plan) -> bool:
    return bool(plan.backend.template_prints_lists) and _uses_omni_template(request, plan)


def _completion_payload(request: Request, model: str) -> Json:
    payload: Json = request.extra | {"model": model}
    return payload | _stream_fields(request) if request.stream else payload


def _stream_fields(request: Request, **options: bool) -> Json:
    """Return the fields of a stream. It always carries usage, which the parser needs."""
    given = request.extra.get("stream_options") or {}
    return {"stream": True, "stream_options": given | {"include_usage": True} | options}


def _generation_fields(request: Request, plan: Plan) -> Json:
    extra, generation = request.extra, plan.generation
    fields = _stream_fields(request) if request.stream else {}
    if request.n > 1:
        fields["n"] = request.n
    if plan.max_tokens:
        # In the client's own spelling, since some providers take only one of the two.
        keys = [key for key in _MAX_TOKENS_KEYS if extra.get(key) is not None]
        fields |= dict.fromkeys(keys or ["max_tokens"], plan.max_tokens)
    if generation.budget is not None:
        fields["thinking_token_budget"] = generation.budget
    if request.stops and not generation.thinking:
        fields["stop"] = extra.get("stop") or list(request.stops)
    elif (
        request.stops and extra.get("prompt_logprobs") is None and not extra.get("use_beam_search")
    ):
        # A stream lets the parser stop the model, and know its usage.
        fields |= _stream_fields(request, continuous_usage_stats=True)
    return fields


def _tool_fields(request: Request, plan: Plan) -> Json:
    tools = request.tools
    assert tools
    fields: Json = {} if tools.parallel else {"parallel_tool_calls": False}
    if not plan.backend.tool_parser:
        # Any other choice is a 400. The tools still reach the template, and we parse the calls.
        fields["tool_choice"] = "none"
    elif tools.choice == "named":
        fields["tool_choice"] = {"type": "function", "function": {"name": tools.name}}
    elif tools.choice != "auto":
        fields["tool_choice"] = tools.choice
    return fields


def _video_kwargs(plan: Plan) -> Json | None:
    """Return the `media_io_kwargs` that give a frame sequence its true times, if there is one."""
    videos = [planned.spec.frames for planned in plan.parts if isinstance(planned.spec, VideoSpec)]
    sequence = next((frames for frames in videos if frames.period_ms is None), None)
    if sequence is None:
        return None
    # At 1000 fps an index is a millisecond. Without num_frames vLLM cuts every video at 32.
    return {
        "fps": 1000,
        "frames_indices": list(sequence.times_ms),
        "num_frames": max(len(frames.picks) for frames in videos),
    }


def _insert_media(
    request: Request, plan: Plan, rendered: Rendered
) -> tuple[list[Message], dict[int, list[Content]]]:
    """Return the messages with what was rendered, and the media taken out of each tool result."""
    messages = list(request.messages)
    replacements: dict[str, list[Content]] = {
        entry.part.param: [Text(f"[An earlier {entry.kind} was omitted here.]\n")]
        for entry in plan.omitted
    }
    moved: dict[int, list[Content]] = {}
    for planned in plan.parts:
        part, output = planned.part, rendered[planned.spec]
        content = replacements.setdefault(part.param, [])
        if isinstance(output, str):
            content.append(Text(output, quoted=True))
            continue
        if messages[part.message].role == "tool":
            if not content:
                content.append(
                    Text(f"[The {planned.kind} is attached to the next user message.]\n")
                )
            content = moved.setdefault(part.message, [])
        content.append(_rendered_part(planned, output, as_images=plan.backend.video_as_images))
    for at in {part.message for part in request.media}:
        messages[at] = messages[at].with_content(
            new
            for old in messages[at].content
            for new in (replacements[old.param] if isinstance(old, Media) else [old])
        )
    return messages, moved


def _rendered_part(planned: PlannedPart, data_url: Path, *, as_images: bool) -> Media:
    part = planned.part
    extra = part.extra if planned.kind == part.declared else {}
    if as_images and isinstance(planned.spec, VideoSpec):
        extra = {FRAME_TIMES: planned.spec.frames.times_ms}
    (kind,) = (kind for kind in MEDIA_KINDS if kind == planned.kind)
    source = StoredFile(data_url, key_for("render_media", planned.spec))
    return replace(part, source=source, declared=kind, extra=extra)


def _captioned(message: Message, captions: Mapping[str, str], *, question_last: bool) -> Message:
    """Return the message with each video's caption after it and its sound.

    A caption joins the text that follows, so that the template still finds the media first.
    `question_last` moves a lone text from before the media to after it, as Omni's template does.
    """
    parts = message.content
    if not any(isinstance(part, Media) and part.param in captions for part in parts):
        return message
    if question_last and [part for part in parts if isinstance(part, Text)] == parts[:1]:
        parts = [*parts[1:], parts[0]]
    content: list[Content] = []
    waiting = ""
    for part in parts:
        if isinstance(part, Text):
            content.append(structs.replace(part, text=waiting + part.text))
            waiting = ""
        elif part.declared == "audio":
            content.append(part)
        else:
            content += [Text(waiting), part] if waiting else [part]
            waiting = captions.get(part.param, "")
    return message.with_content([*content, Text(waiting)] if waiting else content)


def _with_placeholders(turn: Json, placeholder: str) -> Json:
    """Return the turn with its media's places written into one text.

    Where vLLM hands the template a string, it puts first any item that the text does not place.
    """
    parts = turn["content"]
    if isinstance(parts, str) or not (media := [p for p in parts if p["type"] != "text"]):
        return turn
    text = "".join(
        p["text"]
        if p["type"] == "text"
        else placeholder.format(kind=p["type"].removesuffix("_url"))
        for p in parts
    )
    return turn | {"content": [*media, {"type": "text", "text": text}]}


def _attachment(part: Media) -> Json:
    key = f"{part.declared}_url"
    return {
        "type": key,
        key: {**part.extra, "url": Attachment(part.stored.path, part.stored.digest)},
    }


def _move_tool_media(
    messages: list[Message], media: Mapping[int, list[Content]], kwargs: Json, family: Family
) -> tuple[list[Message], Json]:
    """Add a user message after each run of tool results, with the `media` taken from those.

    The template gives a tool result no placeholder, so the model would not see its media.

    Also returns the template kwargs to send. A template drops all reasoning before the last user
    message, which would now include the tool loop's own. So it is told to keep everything, and
    the reasoning that it would have dropped anyway is dropped here. Some of Qwen's templates cannot
    be told, but do not count a user message that is wrapped as a result.
    """
    last_user = max((at for at, m in enumerate(messages) if m.role == "user"), default=-1)
    keep = dict(family.keep_reasoning)
    if keep and max(media) > last_user:
        if not any(kwargs.get(name) is value for name, value in keep.items()):
            earlier = map(_without_reasoning, messages[: last_user + 1])
            messages = [*earlier, *messages[last_user + 1 :]]
        kwargs = kwargs | keep
    turns: list[Message] = []
    waiting: list[Content] = []
    for at, message in enumerate(messages):
        turns.append(message)
        if at in media and isinstance(result := message.parts[0], ToolResult):
            call = (result.call_id or "above")[:100]
            label = Text(f"[Attached: media from the result of tool call {call}.]\n", quoted=True)
            waiting += [label, *media[at]]
        # A call's results must follow it with nothing in between.
        if waiting and (at + 1 == len(messages) or messages[at + 1].role != "tool"):
            if family.reads_wrapped_results:
                waiting = [Text(f"{_RESULT_OPEN}\n"), *waiting, Text(f"\n{_RESULT_CLOSE}")]
            turns.append(Message("user", tuple(waiting), listed=True))
            waiting = []
    return turns, kwargs


def _without_reasoning(message: Message) -> Message:
    return structs.replace(
        message,
        parts=tuple(part for part in message.parts if not isinstance(part, Reasoning)),
        extra={key: value for key, value in message.extra.items() if key not in REASONING_KEYS},
    )


def _arrange(messages: Sequence[Message], family: Family) -> tuple[list[Message], list[str]]:
    """Put a conversation in the shape that the family's template needs, with notes on how."""
    # Templates print these roles' content as it is, so a list would show as Python code.
    turns = [
        structs.replace(m, listed=False) if m.listed and m.role in ("system", "tool") else m
        for m in messages
    ]
    leading = list(takewhile(lambda message: message.role == "system", turns))
    rest, notes = turns[len(leading) :], []
    if len(leading) > 1:
        merged = "\n\n".join("\n".join(texts_of(message)) for message in leading)
        leading = [leading[0].with_content([Text(merged)])]
        notes.append("The leading system messages were merged into one.")
    if family.strict_roles and any(message.role == "system" for message in rest):
        # In place, so that the prompt before it stays in the server's prefix cache.
        rest = [structs.replace(m, role="user") if m.role == "system" else m for m in rest]
        notes.append("A later system message was sent as user text, as the template requires.")
    if family.needs_user_message and not any(map(_is_question, rest)):
        rest.insert(0, Message("user", (Text("Go ahead."),)))
        notes.append("A short user message was added, as the template requires one.")
    return leading + rest, notes


def _is_question(message: Message) -> bool:
    """Return whether a template takes this for the user's own message, and not a tool's result."""
    if message.role != "user":
        return False
    text = "".join(part.text if isinstance(part, Text) else "." for part in message.content).strip()
    return not (text.startswith(_RESULT_OPEN) and text.endswith(_RESULT_CLOSE))
