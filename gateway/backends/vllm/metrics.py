"""Read what routing needs from vLLM's /metrics. No I/O."""

import math
import re

from gateway.backends.base import Status

_GAUGES = b"vllm:num_requests_running", b"vllm:num_requests_waiting"
_PROGRESS = b"vllm:generation_tokens_total", b"vllm:kv_cache_usage_perc"
_START = b"process_start_time_seconds"
# Whole names only: vllm:num_requests_waiting_by_reason counts the same requests again.
_SAMPLE = re.compile(rb"\n(%b)(?:\{[^\n]*\})? (\S+)" % b"|".join([*_GAUGES, *_PROGRESS, _START]))
_PREFIX_CACHING = re.compile(rb'[{,]enable_prefix_caching="(True|False)"')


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
    )


def read_prefix_caching(page: bytes) -> bool | None:
    """Return whether prefix caching is on, or None if the page does not say."""
    setting = _PREFIX_CACHING.search(page)
    return setting[1] == b"True" if setting else None
