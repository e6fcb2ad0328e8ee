"""Plan how one backend will generate: thinking, its budget, and the family's defaults."""

from msgspec import Struct

from gateway.core.request import NO_THINKING_LIMIT, Json, Request, ThinkingOptions
from gateway.families.template import has_omni_template, switch_in_text
from gateway.planning.capabilities import Capabilities

SHORT_ANSWER_TOKENS = 256
ANSWER_SHARE = 5  # Omni's card keeps 4,096 of 20,480 tokens for the answer
GRACE_TOKENS = 1024  # the card's, between the budget that the model is told and the hard limit
_RANDOMNESS = ("temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
_FRAME_SAMPLING = ("fps", "num_frames", "do_sample_frames")  # of mm_processor_kwargs


class GenerationSettings(Struct, frozen=True):
    """The generation settings that the gateway decides for one request on one backend."""

    thinking: bool | None
    obey_switch: bool  # false when a switch in the text must not reach the template
    budget: int | None
    sampling: Json  # only keys that the client left out
    template_kwargs: Json  # likewise
    notes: list[str]  # on what the client asked for and will not get


def plan_generation(
    request: Request, backend: Capabilities, prompt_tokens: int, max_tokens: int | None
) -> GenerationSettings:
    """Decide the settings. A switch in the text beats the request's, which beats the default."""
    in_text = switch_in_text(request, backend.family)
    thinking, notes = _decide_thinking(request, backend, in_text, prompt_tokens)
    asked = request.thinking
    if thinking is False and backend.family.fixed_thinking and not _grammar_first(request, backend):
        # Its prompt ends inside the reasoning whatever the switch, and only a budget closes that.
        thinking, asked = True, ThinkingOptions(budget=0)
    requested = asked.budget
    own_budget = thinking is not False and requested not in (None, NO_THINKING_LIMIT)
    takes_hint = has_omni_template(backend.family) and backend.server != "ollama"  # has its own
    hinted = own_budget and bool(requested) and takes_hint
    if own_budget and not backend.thinking_budget:
        how = " as a limit, only as a hint in the prompt" if hinted else ""
        notes.append(
            f"The thinking budget of {requested} tokens was not applied{how}: the backend enforces "
            f"none.{backend.if_vllm(' vLLM does from 0.20, with --reasoning-parser.')}"
        )
    enforced = thinking and backend.thinking_budget
    return GenerationSettings(
        thinking=thinking,
        obey_switch=in_text in (None, thinking),
        budget=_thinking_budget(asked, max_tokens, hinted=hinted) if enforced else None,
        sampling=_sampling_defaults(request, backend.family.sampling(thinking=bool(thinking))),
        template_kwargs=_template_kwargs(request, backend, hint=requested if hinted else None),
        notes=notes + _unsupported_notes(request, backend),
    )


def _decide_thinking(
    request: Request, backend: Capabilities, in_text: bool | None, prompt_tokens: int
) -> tuple[bool | None, list[str]]:
    """Return whether the model is to reason, with notes where the client asked otherwise."""
    switches = in_text, request.thinking.switch
    defaults = request.thinking.default, backend.thinking
    thinking = next((each for each in (*switches, *defaults) if each is not None), None)
    fixed, threshold, notes = backend.family.fixed_thinking, backend.thinking_off_above, []
    if fixed is False:
        return False, ["Thinking was not switched on: this model has none."] * (True in switches)
    grammar_first = _grammar_first(request, backend)
    if fixed and not (backend.thinking_budget or grammar_first):
        why = "this model has no switch, and the backend enforces no thinking budget"
        return True, [f"Thinking was not switched off: {why}."] * (False in switches)
    if thinking is not False and threshold is not None and prompt_tokens > threshold:
        why = f"the prompt is about {prompt_tokens} tokens, and thinking_off_above is {threshold}"
        if switches == (None, None):
            thinking = False
            notes.append(f"Thinking was switched off: {why}. Set enable_thinking to keep it.")
        else:
            notes.append(f"Thinking is on as asked, but the model may miss things: {why}.")
    if thinking and grammar_first:
        thinking = False
        notes.append(
            "Thinking was switched off: with no reasoning parser on the backend, "
            "structured output starts at the first token."
        )
    return thinking, notes


def _grammar_first(request: Request, backend: Capabilities) -> bool:
    """Return whether a grammar holds from the first token, which leaves no room to reason."""
    return request.structured and not backend.reasoning_parser


def _thinking_budget(asked: ThinkingOptions, max_tokens: int | None, *, hinted: bool) -> int | None:
    """Return the hard limit on reasoning. With no budget, it leaves part of `max_tokens` over.

    A model that is told its budget gets some grace in which to finish, as far as that leaves room
    for a short answer.
    """
    if asked.budget == NO_THINKING_LIMIT:
        return None
    short_answer = min((max_tokens or 0) // 2, SHORT_ANSWER_TOKENS)
    if asked.budget is None:
        answer = max(short_answer, (max_tokens or 0) // ANSWER_SHARE)
        return max_tokens - answer if max_tokens and answer else None
    if asked.grace is not None or not hinted:
        return asked.budget + (asked.grace or 0)
    spare = max_tokens - short_answer - asked.budget if max_tokens else GRACE_TOKENS
    return asked.budget + max(0, min(spare, GRACE_TOKENS))


def _sampling_defaults(request: Request, recommended: dict[str, float]) -> Json:
    """Return the family's recommended sampling, except where it would override the client's."""
    keys = (*recommended, *_RANDOMNESS, *_PENALTIES)
    given = {key for key in keys if request.extra.get(key) is not None}
    if request.extra.get("use_beam_search"):
        return {}
    defaults = {key: value for key, value in recommended.items() if key not in given}
    # Greedy decoding would cancel any randomness that the client chose, and make choices equal.
    if defaults.get("top_k") == 1 and (request.n > 1 or given.intersection(_RANDOMNESS)):
        del defaults["top_k"]
    # A penalty changes even a greedy answer, and adds to one that the client chose.
    if given.intersection(_PENALTIES) or request.extra.get("temperature") == 0:
        defaults.pop("presence_penalty", None)
    return defaults


def _template_kwargs(request: Request, backend: Capabilities, *, hint: int | None) -> Json:
    in_tool_loop = request.tools or request.outline.has_results
    given = request.extra.get("chat_template_kwargs") or {}
    defaults: Json = dict(backend.family.tool_loop_kwargs if in_tool_loop else ())
    if request.thinking.keep_history:
        defaults.update(backend.family.keep_reasoning)
    if hint:
        defaults["reasoning_budget"] = hint
    return {name: value for name, value in defaults.items() if given.get(name) is None}


def without_frame_sampling(processor_kwargs: Json) -> Json:
    """Return `mm_processor_kwargs` less those by which a server would sample the frames again."""
    kept = {key: value for key, value in processor_kwargs.items() if key not in _FRAME_SAMPLING}
    if isinstance(scoped := kept.get("videos_kwargs"), dict):
        kept["videos_kwargs"] = {k: v for k, v in scoped.items() if k not in _FRAME_SAMPLING}
    return kept


def _unsupported_notes(request: Request, backend: Capabilities) -> list[str]:
    notes, processor = [], request.media_kwargs.get("mm_processor_kwargs", {})
    if request.must_call and not backend.tool_parser:
        notes.append("tool_choice was checked but not enforced: the backend has no tool parser.")
    if request.media_kwargs and not backend.request_media_kwargs:
        notes.append(
            f"{' and '.join(request.media_kwargs)} not applied: the backend refuses them"
            f"{backend.if_vllm(' (start vLLM with --trust-request-mm-kwargs)')}."
        )
    elif backend.family.mp4_fps and without_frame_sampling(processor) != processor:
        notes.append(
            "mm_processor_kwargs: fps, num_frames and do_sample_frames are not applied, since the "
            "gateway picks the frames. Set fps or max_frames in gateway.video."
        )
    return notes
