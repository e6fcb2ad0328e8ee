"""How one backend will generate: thinking, its budget, and the family's defaults."""

from dataclasses import dataclass

from gateway.chat.request import ChatRequest, Json
from gateway.chat.thinking import NO_LIMIT, switch_in_text
from gateway.fit.capabilities import Capabilities

SHORT_ANSWER_TOKENS = 256
ANSWER_SHARE = 5  # Omni's card keeps 4,096 of 20,480 tokens for the answer
_RANDOMNESS = ("temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")


@dataclass(frozen=True)
class Generation:
    thinking: bool | None
    obey_switch: bool  # false when a switch in the text must not reach the template
    budget: int | None
    sampling: Json  # only keys that the client left out
    template_kwargs: Json  # likewise
    shortfalls: list[str]  # what the client asked for and will not get


def settle(
    request: ChatRequest, backend: Capabilities, prompt_tokens: int, max_tokens: int | None
) -> Generation:
    in_text = switch_in_text(request.messages, backend.family)
    switches = in_text, request.thinking.switch
    thinking = next((each for each in switches if each is not None), backend.thinking)
    shortfalls = []
    longest = backend.thinking_off_above
    if thinking is not False and longest is not None and prompt_tokens > longest:
        why = f"the prompt is about {prompt_tokens} tokens, and thinking_off_above is {longest}"
        if switches == (None, None):
            thinking = False
            shortfalls.append(f"Thinking was switched off: {why}. Set enable_thinking to keep it.")
        else:
            shortfalls.append(f"Thinking is on as asked, but the model may miss things: {why}.")
    if thinking and request.structured and not backend.reasoning_parser:
        thinking = False
        shortfalls.append(
            "Thinking was switched off: with no reasoning parser on the backend, "
            "structured output starts at the first token."
        )
    asked = request.thinking.budget
    if thinking is not False and asked not in (None, NO_LIMIT) and not backend.thinking_budget:
        shortfalls.append(
            f"The thinking budget of {asked} tokens was not applied: the backend needs "
            "vLLM 0.20 or later with --reasoning-parser."
        )
    return Generation(
        thinking=thinking,
        obey_switch=in_text in (None, thinking),
        budget=_budget(asked, max_tokens) if thinking and backend.thinking_budget else None,
        sampling=_sampling(request, backend.family.sampling(thinking=bool(thinking))),
        template_kwargs=_template_kwargs(request, backend),
        shortfalls=shortfalls + _unsupported(request, backend),
    )


def _budget(asked: int | None, max_tokens: int | None) -> int | None:
    if asked is not None or max_tokens is None:
        return None if asked == NO_LIMIT else asked
    answer = max(min(max_tokens // 2, SHORT_ANSWER_TOKENS), max_tokens // ANSWER_SHARE)
    return max_tokens - answer if answer else None


def _sampling(request: ChatRequest, recommended: dict[str, float]) -> Json:
    given = {key for key, value in request.fields.items() if value is not None}
    if request.fields.get("use_beam_search"):
        return {}
    defaults = {key: value for key, value in recommended.items() if key not in given}
    # Greedy decoding would cancel any randomness that the client chose, and make choices equal.
    if defaults.get("top_k") == 1 and (request.n > 1 or given.intersection(_RANDOMNESS)):
        del defaults["top_k"]
    # A penalty changes even a greedy answer, and adds to one that the client chose.
    if given.intersection(_PENALTIES) or request.fields.get("temperature") == 0:
        defaults.pop("presence_penalty", None)
    return defaults


def _template_kwargs(request: ChatRequest, backend: Capabilities) -> Json:
    in_loop = request.tools or any(message["role"] == "tool" for message in request.messages)
    given = request.fields.get("chat_template_kwargs") or {}
    usual = backend.family.tool_loop_kwargs if in_loop else ()
    return {name: value for name, value in usual if given.get(name) is None}


def _unsupported(request: ChatRequest, backend: Capabilities) -> list[str]:
    notes = []
    if request.must_call and not backend.tool_parser:
        notes.append("tool_choice was checked but not enforced: the backend has no tool parser.")
    if request.media_kwargs and not backend.request_media_kwargs:
        notes.append(
            f"{' and '.join(request.media_kwargs)} not applied: the backend refuses them "
            "(start vLLM with --trust-request-mm-kwargs)."
        )
    return notes
