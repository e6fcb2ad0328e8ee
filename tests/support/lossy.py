"""A stand-in whose parsers lose everything, so that only its token ids can give the right reply."""

import re

from aiohttp import web

from tests.support.stand_in import StandIn, stream_response

_TOKEN = re.compile(rb"<\|im_end\|>|</?think>|</?tool_call>|[a-z]{1,3}|.", re.DOTALL)


class Lossy(StandIn):
    """Any other byte is a token of its own, so a rare character spans several."""

    def __init__(self, version="0.20.0"):
        super().__init__(parsers=True)
        self._routes += [
            web.get("/version", self._version),
            web.post("/detokenize", self._detokenize),
        ]
        self.version, self.vocabulary, self.lookups = version, [], 0

    def _encode(self, text):
        found = _TOKEN.findall(text.encode())
        self.vocabulary += dict.fromkeys(data for data in found if data not in self.vocabulary)
        return [self.vocabulary.index(data) for data in found]

    async def _version(self, request):
        return web.json_response({"version": self.version})

    async def _tokenize(self, request):
        return web.json_response({"tokens": self._encode((await request.json()).get("prompt", ""))})

    async def _detokenize(self, request):
        self.lookups += 1
        data = b"".join(self.vocabulary[token] for token in (await request.json())["tokens"])
        return web.json_response({"prompt": data.decode(errors="replace")})

    async def _reply(self, request, body, prompt_tokens):
        if not body.get("return_token_ids"):
            return await super()._reply(request, body, prompt_tokens)
        script = body["vllm_xargs"]
        ids = self._encode(script["reply"] + "<|im_end|>")[: body.get("max_tokens")]
        step = script.get("step", 1) if body.get("stream") else len(ids)
        key = "delta" if body.get("stream") else "message"
        wrong = {"reasoning": "lost", "tool_calls": [{"index": 0, "function": {"name": "wrong"}}]}
        head = {"id": "chatcmpl-1", "created": 1, "model": self.model, "prompt_token_ids": [1]}
        chunk_choices = [
            [
                {
                    "index": index,
                    key: wrong,
                    "token_ids": ids[at : at + step],
                    "finish_reason": "tool_calls" if at + step >= len(ids) else None,
                }
                for index in range(body.get("n", 1))
            ]
            for at in range(0, len(ids), step)
        ]
        if key == "message":
            return web.json_response(head | {"choices": chunk_choices[0]})
        chunks = [head | {"choices": [choice]} for choices in chunk_choices for choice in choices]
        return await stream_response(request, [*chunks, "[DONE]"])
