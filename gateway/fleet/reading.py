"""Choose the reader for a backend's reply, and tell it what the plan leads us to expect."""

from gateway.chat.request import ChatRequest
from gateway.fit.plan import Plan
from gateway.reply.completion import CompletionReader
from gateway.reply.expectation import Expectation
from gateway.reply.reader import ReplyReader

Reader = ReplyReader | CompletionReader


def reader_for(request: ChatRequest, plan: Plan, notes: list[str]) -> Reader:
    if request.task == "completion":
        return CompletionReader(request.n)
    return ReplyReader(expectation(request, plan), notes)


def expectation(request: ChatRequest, plan: Plan) -> Expectation:
    backend, generation = plan.backend, plan.generation
    # A prefilled answer comes after the thought, so the prompt does not end in <think>.
    thinking = False if request.prefilled else generation.thinking
    raw_thought = backend.family.opens_thought and not backend.reasoning_parser
    unparsed = not (backend.reasoning_parser or backend.tool_parser)
    return Expectation(
        thinking=thinking,
        starts_in_thought=bool(thinking) and raw_thought,
        tools=request.tools,
        calls_forced=request.must_call and backend.tool_parser,
        structured=request.structured,
        hide_thought=request.thinking.hidden,
        thought_as_answer=request.thinking.as_answer,
        stops=request.stops,
        keep_stop=bool(request.fields.get("include_stop_str_in_output")),
        ignore_eos=bool(request.fields.get("ignore_eos")),
        n=request.n,
        max_tokens=plan.max_tokens,
        context=backend.max_model_len,
        trusted_context=backend.trusted_context,
        # With no parser to swallow text, tokens that show as nothing can only be special ones.
        hides_unk=backend.family.hides_unk and unparsed,
        own_budget=generation.budget if request.thinking.budget is None else None,
    )
