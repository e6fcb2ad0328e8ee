"""Make the parser for a backend's reply, configured by the request and its plan."""

from gateway.backends.payload import echoes
from gateway.backends.vllm.raw_text import may_rebuild
from gateway.core.request import Request
from gateway.families.template import prefill_text
from gateway.parsing.choice import ParserConfig
from gateway.parsing.parser import ChatParser, CompletionParser, Parser
from gateway.parsing.prefill import ends_in_answer, ends_in_reasoning
from gateway.parsing.unescape import Escapes
from gateway.planning.capabilities import Capabilities
from gateway.planning.plan import Plan


def make_parser(
    request: Request, plan: Plan, escapes: Escapes | None, kept_bytes: int = 0
) -> Parser:
    """Return the parser. It keeps up to `kept_bytes` of each choice's text, for resuming it."""
    if request.task == "completion":
        return CompletionParser(request.n, kept_bytes)
    return ChatParser(parser_config(request, plan, escapes, kept_bytes))


def reads_raw_text(request: Request, backend: Capabilities) -> bool:
    """Return whether the reasoning will come as the model wrote it, with its closing tag."""
    return not backend.reasoning_parser or (backend.raw_tokens and may_rebuild(request.extra))


def parser_config(
    request: Request, plan: Plan, escapes: Escapes | None = None, kept_bytes: int = 0
) -> ParserConfig:
    """Return the settings for parsing a chat reply from the plan's backend."""
    backend, generation = plan.backend, plan.generation
    # With `echo` the reply starts with the prefill, and does not continue it.
    prefill = prefill_text(request) if request.prefilled and not echoes(request, plan) else ""
    continues_reasoning = bool(prefill) and ends_in_reasoning(prefill)
    # With a prefill the prompt ends in the client's text, whatever the switch says.
    thinking = continues_reasoning if request.prefilled else generation.thinking
    raw_reasoning = backend.family.opens_reasoning and not backend.reasoning_parser
    unparsed = not (backend.reasoning_parser or backend.tool_parser)
    return ParserConfig(
        thinking=thinking,
        starts_in_reasoning=continues_reasoning or (bool(thinking) and raw_reasoning),
        starts_in_answer=bool(prefill) and ends_in_answer(prefill),
        joins_fields=continues_reasoning and not reads_raw_text(request, backend),
        escapes=escapes or frozenset(),
        tools=request.tools,
        calls_forced=request.must_call and backend.tool_parser,
        structured=request.structured,
        hide_reasoning=request.thinking.hidden,
        reasoning_as_answer=request.thinking.as_answer,
        stops=request.stops,
        keep_stop=bool(request.extra.get("include_stop_str_in_output")),
        ignore_eos=request.ignore_eos,
        n=request.n,
        max_tokens=plan.max_tokens,
        context=backend.max_model_len,
        trusted_context=backend.trusted_context,
        # With no parser to swallow text, tokens that show as nothing can only be special ones.
        hides_unk=backend.family.hides_unk and unparsed,
        default_budget=generation.budget if request.thinking.budget is None else None,
        kept_bytes=kept_bytes,
    )
