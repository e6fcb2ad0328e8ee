"""A stand-in that also answers discovery's probes. A token is a character."""

import json
import math
import re

from aiohttp import web

from tests.support.stand_in import StandIn, error_response
from tests.support.wire import RefusalError, load_media

EMBEDDING = "\x12"
# What vLLM 0.20 reports for Omni with --enable-prefix-caching. The true block is far larger.
CACHE_CONFIG = {
    "block_size": 16,
    "enable_prefix_caching": True,
    "engine": 0,
    "mamba_block_size": 16,
    "mamba_cache_dtype": "auto",
    "mamba_ssm_cache_dtype": "auto",
    "num_gpu_blocks": 1000,
}


class DiscoverableStandIn(StandIn):
    def __init__(self, *, version="0.35.0", pruning_rate=0, thinks=True, folder=None, **keys):
        super().__init__(**keys)
        self._routes += [
            web.get("/version", self._version),
            web.get("/metrics", self._metrics),
            web.post("/detokenize", self._detokenize),
        ]
        self.version, self.pruning_rate, self.thinks = version, pruning_rate, thinks
        self.folder, self.prints_lists = folder, False
        self.cache_config = {}  # the labels of vllm:cache_config_info
        self.started_at, self.others, self.written_tokens = 1.0, 0, 0

    async def _version(self, request):
        return web.json_response({"version": self.version})

    async def _metrics(self, request):
        lines = [
            f"process_start_time_seconds {self.started_at}",
            f'vllm:num_requests_running{{engine="0"}} {self.running + self.others}',
            f'vllm:generation_tokens_total{{engine="0"}} {self.written_tokens}',
        ]
        if self.cache_config:
            labels = ",".join(f'{name}="{value}"' for name, value in self.cache_config.items())
            lines.append(f"vllm:cache_config_info{{{labels}}} 1.0")
        return web.Response(text="\n".join(lines))

    async def _detokenize(self, request):
        return web.json_response({"prompt": "".join(map(chr, (await request.json())["tokens"]))})

    async def _tokenize(self, request):
        body = await request.json()
        self.requests.append(body)
        try:
            text = body.get("prompt") or self._prompt(body)
        except RefusalError as refusal:
            return error_response(refusal.status, refusal.message, refusal.param)
        return web.json_response({"tokens": list(map(ord, text))})

    def _prompt(self, body):
        self._check_kwargs(body)
        sent = json.dumps(body["messages"])
        for kind in ("image", "video", "audio"):
            if sent.count(f'"type": "{kind}_url"') > (limit := self.limits.get(kind, 999)):
                raise RefusalError(f"At most {limit} {kind}(s) may be provided in one prompt.")
        if re.search(r'"file:', sent):
            raise RefusalError(
                f"The file must be a subpath of `--allowed-local-media-path {self.folder}`."
                if self.folder
                else "Cannot load local files without `--allowed-local-media-path`."
            )
        text = "[{'type': 'text', 'text': 'Hi'}]" if self.prints_lists else "Hi"
        for item in load_media(body, self.server_video):
            if item.kind == "audio" and not self.audio_extra:
                raise RefusalError("Please install vllm[audio] for audio support", 500)
            if item.times:
                kept = int(256 * math.ceil(len(item.times) / 2) * (1 - self.pruning_rate))
                text += "".join(f"sampled at {time:.2f} seconds" for time in item.times)
                text += EMBEDDING * max(256, kept)
        thinks = (body.get("chat_template_kwargs") or {}).get("enable_thinking", self.thinks)
        return text + ("<think>" if thinks else "<think></think>")
