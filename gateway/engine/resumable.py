"""Decide whether a cut reply can be resumed, on which backend, and from where. No I/O."""

from collections import Counter
from dataclasses import dataclass, replace

from msgspec import structs

from gateway.backends.vllm.raw_text import may_rebuild
from gateway.config.capabilities import SERVER_NAMES
from gateway.core.request import Request
from gateway.families.template import THINK_CLOSE
from gateway.parsing.parser import ChatParser, Parser
from gateway.parsing.resume import Prefill, prefill_for, shown_content
from gateway.planning.capabilities import Capabilities
from gateway.planning.plan import Plan
from gateway.routing.upstream import Upstream

MAX_KEPT_BYTES = 1024 * 1024  # of a reply's text, which is about 250,000 tokens
MAX_CHOICES = 16  # each takes a model call of its own
# With these the reply is not what follows the prompt, or a longer prompt would be another one.
_UNRESUMABLE = ("echo", "use_beam_search", "suffix", "truncate_prompt_tokens")


@dataclass(frozen=True)
class CutChoice:
    """The point from which one choice goes on."""

    index: int
    content: str  # what is kept of it, before parsing
    prefill: Prefill


def kept_bytes(request: Request) -> int:
    """Return how much of each choice's text to keep for resuming it."""
    return MAX_KEPT_BYTES // request.n if request.n <= MAX_CHOICES else 0


def why_not_resumable(request: Request, parser: Parser) -> str | None:
    """Return why no backend could continue this reply, if none could."""
    extra = request.extra
    if request.n > MAX_CHOICES:
        return f"it has {request.n} choices, and the limit is {MAX_CHOICES}"
    if not all(parser.written(index).complete for index in range(request.n)):
        return f"it is over {kept_bytes(request)} bytes"
    if not parser.intact:
        return "part of it could not be read"
    if name := next((name for name in _UNRESUMABLE if extra.get(name)), None):
        return f"the request has {name}"
    if extra.get("add_generation_prompt") is False and not request.prefilled:
        return "add_generation_prompt is false"
    if request.task == "completion" and completion_prompt(request) is None:
        return "its prompt is not one text"
    return None


def completion_prompt(request: Request) -> str | None:
    match request.extra.get("prompt"):
        case str(prompt) | [str(prompt)]:
            return prompt
    return None


def is_same_model(request: Request, first: Upstream, other: Upstream) -> bool:
    """Whether two servers give the model one name, or load it from one place. `serves` is none."""
    if not all(u.is_server and u.models for u in (first, other)):
        return False
    ours, theirs = (
        next(m for m in u.models if m.id == u.model_id(request.model)) for u in (first, other)
    )
    named_alike = ours.id == theirs.id or (bool(ours.root) and ours.root == theirs.root)
    return named_alike and first.capabilities.family is other.capabilities.family


def written_choices(request: Request, parser: Parser, backend: Capabilities) -> list[CutChoice]:
    """Return each choice with all that the model has written of it."""
    texts = ((index, parser.written(index).content) for index in range(request.n))
    return [_cut_at(request, parser, backend, index, content) for index, content in texts]


def cut_choices(request: Request, parser: Parser, backend: Capabilities) -> list[CutChoice] | str:
    """Return where each choice goes on from, or else why this backend cannot continue one."""
    choices, forced = written_choices(request, parser, backend), request.must_call
    grammar = request.structured or (forced and backend.tool_parser) or _has_grammar(request)
    if isinstance(parser, ChatParser) and parser.config.calls_forced != (
        forced and backend.tool_parser
    ):
        return "only one of the two backends enforces tool_choice"
    per_token = request.extra.get("logprobs") or request.extra.get("return_token_ids")
    for choice in choices:
        if parser.ending(index := choice.index):
            continue
        written, whole = parser.written(index), choice.content
        if isinstance(parser, ChatParser) and (grammar or _needs_whole_calls(request, backend)):
            shown = shown_content(written, parser.config)
            rest = whole[len(shown) :]
            if (rest if grammar else rest.replace(THINK_CLOSE, "", 1)).strip():
                choice = choices[index] = _cut_at(request, parser, backend, index, shown)
        prefill = choice.prefill
        if per_token and (written.calls or choice.content != whole):
            return "tokens that the client has would be written again"
        if grammar and prefill.text and not (prefill.in_reasoning and backend.reasoning_parser):
            return "a grammar cannot start in the middle"
        if not _continues(request, backend, prefill):
            return f"{SERVER_NAMES[backend.server]} cannot continue it"
    return choices


def plan_like(first: Plan, own: Plan) -> Plan | None:
    """Return a backend's plan with the first one's media and settings, unless it takes less."""
    budget = first.generation.budget if own.backend.thinking_budget else None
    plan = replace(own, generation=structs.replace(first.generation, budget=budget))
    if [each.spec for each in first.parts] == [each.spec for each in own.parts]:
        return plan
    if own.loss - len(own.generation.notes) > first.loss - len(first.generation.notes):
        return None
    if not _takes_parts(first, own.backend):
        return plan  # as much of the media, in the form that this server needs
    tokens = first.prompt_tokens
    return replace(plan, parts=first.parts, omitted=first.omitted, prompt_tokens=tokens)


def _cut_at(
    request: Request, parser: Parser, backend: Capabilities, index: int, content: str
) -> CutChoice:
    if not isinstance(parser, ChatParser):
        return CutChoice(index, content, Prefill(content))
    written, opens = parser.written(index), backend.family.opens_reasoning
    prefill = prefill_for(written, content, parser.config, opens=opens, prefilled=request.prefilled)
    return CutChoice(index, content, prefill)


def _needs_whole_calls(request: Request, backend: Capabilities) -> bool:
    """Whether the server's parsers, or its grammar for a strict tool, would miss a tag's start."""
    tools = request.tools.offered if request.tools else ()
    if any(tool.function_extra.get("strict") for tool in tools):
        return True
    bypassed = backend.raw_tokens and may_rebuild(request.extra)
    return not bypassed and (backend.reasoning_parser or (backend.tool_parser and bool(tools)))


def _has_grammar(request: Request) -> bool:
    """Whether the request has a grammar that `structured` leaves out."""
    asked = request.extra.get("response_format")
    tagged = isinstance(asked, dict) and asked.get("type", "text") != "text"
    return tagged or any(
        value and key.startswith(("guided_", "structured_outputs"))
        for key, value in request.extra.items()
    )


def _continues(request: Request, backend: Capabilities, prefill: Prefill) -> bool:
    """llama.cpp and SGLang put a prefill after think tags of their own."""
    if backend.server == "vllm" or request.task == "completion":
        return backend.server == "vllm"
    return backend.server in ("llama.cpp", "sglang") and not (
        prefill.has_reasoning or prefill.in_reasoning
    )


def _takes_parts(plan: Plan, backend: Capabilities) -> bool:
    def video_form(each: Capabilities) -> object:
        fields = each.request_media_kwargs, each.video_as_images, each.video_pruning_rate
        return fields, each.server_fps, each.server_frames

    counts, old = Counter(each.kind for each in plan.media), plan.backend
    return (
        backend.server == old.server
        and all(counts[kind] <= limit for kind, limit in backend.limits.items())
        and (not counts["video"] or video_form(backend) == video_form(old))
        and (not counts["audio"] or backend.max_audio_s >= old.max_audio_s)
    )
