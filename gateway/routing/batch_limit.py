"""Decide how far batches may fill a server that has no `max_in_flight`. No I/O.

A server takes its own queue in order of arrival, so a live request would wait behind every batch
call there. The limit follows what the server says that it runs. It stays a little above that, so
that the server always has a next request, and never a long queue.
"""

from gateway.backends.base import Status

FIRST_LIMIT = 16  # also for a server that shows no gauges; a DGX Spark is near its peak with these
SMALL_LIMIT = 4  # for servers that run only a few requests at once, and show no gauges
SMALL_SERVERS = ("llama.cpp", "ollama")
GROWTH = 1.5  # while nothing waits in the server
HEADROOM = 1.125  # while something does
DECAY = 0.75  # the fastest fall, since one reading can come just as many replies have ended


def next_batch_limit(limit: int, status: Status, in_flight: int) -> int:
    """Return the limit after a health check. `in_flight` counts all gateway processes' requests."""
    running = status.sequences - status.waiting
    others = max(0, status.sequences - in_flight)  # the server's other clients
    if status.waiting:
        wanted = int(running * HEADROOM) + 1 - others
    else:
        wanted = max(int(running * GROWTH) - others, FIRST_LIMIT)
    return max(wanted, int(limit * DECAY), 1)
