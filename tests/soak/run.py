"""Load and faults on loopback. Exits with 1 if a request went wrong or anything leaked."""

import argparse
import asyncio
import resource
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.soak.clients import Clients
from tests.soak.rig import CYCLE_S, Rig

RAMP_S, REST_S = 8, 12
SLOW_READERS = 64
LEAST_RESUMED = 0.99
MOST_GROWTH, MOST_DESCRIPTORS, MOST_READER_MIB = 1.15, 6, 2


async def slow_readers_cost_mib(rig, clients):
    """For each, with nothing else running."""
    url = clients.urls[0]
    await clients.slow_reader(url, seconds=2, sips=True)
    before = peak = rig.memory_mib()[0]
    readers = asyncio.gather(*(clients.slow_reader(url, 20, True) for _ in range(SLOW_READERS)))
    while not readers.done():
        await asyncio.wait([readers], timeout=0.2)
        peak = max(peak, rig.memory_mib()[0])
    readers.result()
    return (peak - before) / SLOW_READERS


async def under_load(rig, clients, streams, cycles):
    """The most requests that the backends held at once."""
    stop, most = asyncio.Event(), 0
    others = clients.inline, clients.upload, clients.transcription, clients.damaged, clients.quitter
    async with asyncio.TaskGroup() as group:
        # Some more, since at any moment a few are between requests.
        for request in [clients.stream] * (streams + 8) + [clients.slow_reader] * 4:
            group.create_task(clients.repeat(request, stop, ramp_s=RAMP_S))
        for request in others:
            group.create_task(clients.repeat(request, stop, ramp_s=RAMP_S, pause_s=1))
        for cycle in cycles:
            faults = group.create_task(rig.misbehave(cycle))
            while not faults.done():
                await asyncio.wait([faults], timeout=2)
                most = max(most, await asyncio.to_thread(rig.total, "backend_in_flight"))
            print(f"minute {cycle}: memory {rig.memory_mib()} MiB", flush=True)
        stop.set()
    await asyncio.sleep(REST_S)
    return most


async def soak(rig, streams, minutes):
    clients = Clients([gateway.url for gateway in rig.gateways])
    async with clients.http:
        reader_mib = await slow_readers_cost_mib(rig, clients)
        await under_load(rig, clients, streams, [0])
        before = rig.at_rest()
        most = await under_load(rig, clients, streams, range(1, minutes + 1))
        after = rig.at_rest()
        recovered = {await clients.judge(clients.inline) for _ in range(12)}

    print(f"\nFaults: {dict(rig.faults)}\nMost requests on the backends at once: {most:.0f}")
    print(f"A slow reader holds {reader_mib:.2f} MiB\n")
    for (request, outcome), count in sorted(clients.outcomes.items()):
        print(f"{count:7} {request}: {outcome}")
    print(f"\nStreams that were cut: {dict(clients.cut)}")
    print("\nAt rest after the warm-up, and at the end (server, supervisor, worker, worker):")
    for name in before:
        print(f"  {name}: {before[name]} -> {after[name]}")

    def pairs(name):
        return zip(before[name], after[name], strict=True)

    kinds = {request for request, _ in clients.outcomes}
    served = {
        kind: clients.outcomes[kind, "right"] + clients.outcomes[kind, "left"] for kind in kinds
    }
    logs = [gateway.log for gateway in rig.gateways]
    resumed, failed = clients.cut["resumed"], clients.cut["failed"]
    checks = {
        "too few cut streams were resumed": resumed >= LEAST_RESUMED * (resumed + failed) > 0,
        f"wrong outcomes: {clients.wrong[:10]}": not clients.wrong,
        "the streams were not all open at once": most >= streams,
        "most requests failed": all(served.values())
        and sum(served.values()) > clients.outcomes.total() / 2,
        f"the fleet did not recover: {recovered}": recovered == {"right"},
        "memory grew": all(end <= start * MOST_GROWTH for start, end in pairs("memory_mib")),
        "descriptors grew": all(
            end <= start + MOST_DESCRIPTORS for start, end in pairs("descriptors")
        ),
        "something was left behind": not any(after["left"].values()),
        "a slow reader holds too much": reader_mib <= MOST_READER_MIB,
        "a gateway logged a traceback": not any("Traceback" in log for log in logs),
    }
    failures = [failure for failure, holds in checks.items() if not holds]
    for log in logs:
        print("".join(log.partition("Traceback")[1:])[:4000], end="")
    print("".join(f"\nFAILED: {failure}" for failure in failures) or "\nPassed.")
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", type=int, nargs="?", default=10, help="after one of warm-up")
    parser.add_argument("--streams", type=int, default=1024)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(most_files, 8 * options.streams + 1024), most_files)
    )
    with tempfile.TemporaryDirectory() as folder, Rig() as rig:
        run = soak(rig.open(Path(folder), options.streams), options.streams, options.minutes)
        return uvloop.run(asyncio.wait_for(run, options.minutes * CYCLE_S + 600))


if __name__ == "__main__":
    sys.exit(main())
