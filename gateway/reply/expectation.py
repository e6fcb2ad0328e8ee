"""What the request and the backend tell us about how to read the reply."""

from dataclasses import dataclass

from gateway.chat.request import Tools


@dataclass(frozen=True)
class Expectation:
    thinking: bool | None
    starts_in_thought: bool  # the content is raw text, after a prompt that ends in <think>
    tools: Tools | None = None
    calls_forced: bool = False  # a grammar makes the model call, perhaps as bare JSON
    structured: bool = False
    hide_thought: bool = False
    thought_as_answer: bool = False  # when there is no other answer
    stops: tuple[str, ...] = ()
    keep_stop: bool = False
    ignore_eos: bool = False  # a load test, in which the model babbles
    n: int = 1
    max_tokens: int | None = None
    context: int | None = None
    trusted_context: int | None = None
    hides_unk: bool = False  # a run of <unk> would arrive as tokens with no text
    own_budget: int | None = None  # the gateway's cap on the thought, if the client gave none
