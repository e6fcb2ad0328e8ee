"""A stand-in whose model continues its prompt, as `turn` does in the contract suite's engine.

`vllm_xargs.turn` is the whole assistant turn. The prompt is rendered with the template, and must
end in a start of that turn, or the model says that it does not.
"""

import hashlib
import re

from aiohttp import web

from tests.support.prompt import render_prompt
from tests.support.stand_in import StandIn, _parsed, stream_response
from tests.support.wire import RefusalError

HEADER = "<|im_start|>assistant\n"
TOKEN = re.compile(r"<\|\w+\|>|</?think>|</?tool_call>| ?\w+|.", re.DOTALL)


def prompt_of(body, content_format="string"):
    """Return the prompt, or refuse the body as vLLM does."""
    if "prompt" in body:
        return body["prompt"]
    if body.get("continue_final_message") and body.get("add_generation_prompt", True):
        raise RefusalError("Cannot set both `continue_final_message` and `add_generation_prompt`.")
    try:
        return render_prompt(body, content_format)
    except ValueError:
        raise RefusalError("The final message does not appear in the chat.") from None


def rest_of(turn, prompt):
    """What the model writes. `{digest}` in the turn stands for all that came before it."""
    before, _, written = prompt.rpartition(HEADER)
    turn = turn.replace("{digest}", hashlib.sha256(before.encode()).hexdigest()[:6])
    written = written.replace("\u200b", "")
    return turn[len(written) :] if turn.startswith(written) else f"Wrong prompt: {written!r}"


class Continuing(StandIn):
    def __init__(self, content_format="string", **keys):
        super().__init__(**keys)
        self.content_format = content_format
        self.replies = 0

    async def _tokenize(self, request):
        body = await request.json()
        if not self.counts or body.get("prompt") == "<so_embedding>":
            return await super()._tokenize(request)
        tokens = TOKEN.findall(prompt_of(body, self.content_format))
        return web.json_response({"tokens": [10, 11], "count": len(tokens)})

    async def _complete(self, request):
        self.requests.append(body := await request.json())
        return await self._reply(request, {"max_tokens": 16} | body, 0)

    async def _reply(self, request, body, prompt_tokens):
        if not (turn := (body.get("vllm_xargs") or {}).get("turn")):
            return await super()._reply(request, body, prompt_tokens)
        prompt = prompt_of(body, self.content_format)
        tokens = [*TOKEN.findall(rest_of(turn, prompt)), ""]
        limit = body.get("max_tokens") or len(tokens)
        tokens, reason = tokens[:limit], "length" if len(tokens) > limit else "stop"
        choices = [self._choice(body, token, at) for at, token in enumerate(tokens)]
        if self.parsers and "messages" in body:
            _parse(choices, tokens, body)
        choices[-1]["finish_reason"] = reason
        self.replies += 1
        head = {"id": f"chatcmpl-{self.port}-{self.replies}", "created": 1, "model": self.model}
        opening = [] if "prompt" in body else [{"delta": {"role": "assistant", "content": ""}}]
        read, n = len(TOKEN.findall(prompt)), body.get("n", 1)
        running = body["stream_options"].get("continuous_usage_stats")
        chunks = [
            head | {"choices": [choice | {"index": index}]} | (_usage(read, at) if running else {})
            for at, choice in enumerate(opening + choices, 1 - len(opening))
            for index in range(n)
        ]
        last = head | {"choices": []} | _usage(read, n * len(tokens))
        return await stream_response(request, [*chunks, last, "[DONE]"])

    def _choice(self, body, token, at):
        if "prompt" in body:
            return {"text": token, "finish_reason": None}
        entry = {"token": token, "logprob": -0.25, "top_logprobs": []}
        logprobs = {"content": [entry]} if body.get("logprobs") else None
        return {"delta": {"content": token}, "logprobs": logprobs, "finish_reason": None}


def _parse(choices, tokens, body):
    """As vLLM 0.20's parsers do, which see only the new tokens."""
    reasoning, in_call = body["chat_template_kwargs"].get("enable_thinking", True), False
    calls = iter(_parsed("".join(tokens), reasoning, body)["tool_calls"])
    for choice, token in zip(choices, tokens, strict=True):
        in_call = in_call or (token == "<tool_call>" and not reasoning and bool(body.get("tools")))
        if reasoning:
            reasoning = token != "</think>"
            choice["delta"] = {"reasoning": token} if reasoning else {}
        elif in_call:
            in_call = token != "</tool_call>"
            call = None if in_call else next(calls, None)
            choice["delta"] = {"tool_calls": [call | {"index": 0}]} if call else {}


def _usage(prompt_tokens, tokens):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    return {"usage": counts | {"total_tokens": prompt_tokens + tokens}}
