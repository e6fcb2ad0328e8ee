"""Read what routing needs from vLLM's /metrics. No I/O."""

import math
import re
from dataclasses import dataclass

from gateway.backends.base import Status

_WAITING = b"vllm:num_requests_waiting"
_GAUGES = b"vllm:num_requests_running", _WAITING
_PROGRESS = b"vllm:generation_tokens_total", b"vllm:kv_cache_usage_perc"
_START = b"process_start_time_seconds"
# Whole names only: vllm:num_requests_waiting_by_reason counts the same requests again.
_SAMPLE = re.compile(rb"\n(%b)(?:\{[^\n]*\})? (\S+)" % b"|".join([*_GAUGES, *_PROGRESS, _START]))
_CACHE_CONFIG = re.compile(rb"\nvllm:cache_config_info(\{[^\n]*\})")
_LABEL = re.compile(rb'[{,](\w+)="([^"]*)"')
_COUNT = re.compile(r"[1-9]\d{0,11}")


@dataclass(frozen=True)
class CacheConfig:
    """A server's cache settings, as it reports them. None is one that it does not."""

    prefix_caching: bool | None = None
    block_size: int | None = None
    blocks: int | None = None
    match_unit: int | None = None  # `--prefix-match-unit`, for hits inside a block
    hybrid: bool = False
    mamba_state_dtype: str | None = None  # "auto" is the model's own


def read_status(page: bytes) -> Status:
    """Return load and progress, summed over the engines of a data-parallel server."""
    sums: dict[bytes, float] = {}
    for name, text in _SAMPLE.findall(b"\n" + page):
        try:
            value = float(text)
        except ValueError:
            continue
        if math.isfinite(value) and 0 <= value < 1e18:
            sums[name] = sums.get(name, 0) + value
    return Status(
        sequences=int(sum(sums.get(name, 0) for name in _GAUGES)),
        progress=tuple(sums.get(name) for name in _PROGRESS) if _PROGRESS[0] in sums else None,
        started_at=sums.get(_START),
        waiting=int(sums.get(_WAITING, 0)),
    )


def read_cache_config(page: bytes) -> CacheConfig:
    """Return the first engine's cache settings."""
    line = _CACHE_CONFIG.search(b"\n" + page)
    pairs = _LABEL.findall(line[1]) if line else []
    labels = {name.decode(): value.decode(errors="replace") for name, value in pairs}

    def count(name: str) -> int | None:
        return int(labels[name]) if _COUNT.fullmatch(labels.get(name, "")) else None

    dtype = labels.get("mamba_ssm_cache_dtype")
    return CacheConfig(
        prefix_caching={"True": True, "False": False}.get(labels.get("enable_prefix_caching", "")),
        block_size=count("block_size"),
        blocks=count("num_gpu_blocks"),
        match_unit=count("prefix_match_unit"),
        hybrid=count("mamba_block_size") is not None,
        mamba_state_dtype=labels.get("mamba_cache_dtype", dtype) if dtype == "auto" else dtype,
    )
