"""How CPU and memory grow with the length of a document or a recording that fits no backend."""

import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.cost.bench import Bench
from benchmarks.cost.client import WrongReplyError, by_id, chat_body, cost_of
from benchmarks.cost.figures import Figure
from benchmarks.cost.paperwork import DOCUMENTS, MARK, ScriptedReader, record_meeting
from benchmarks.cost.servers import GATEWAY, RunningServer, gateway

_WARM_UP_PAGES = 12


class Input(NamedTuple):
    name: str
    path: Path
    size: int  # pages or seconds


Work = Callable[[Bench, RunningServer, ScriptedReader, Input], Awaitable[None]]


async def pages(bench: Bench) -> list[Figure]:
    figures = []
    for kind, (suffix, write) in DOCUMENTS.items():
        with tempfile.TemporaryDirectory() as folder:
            counts = bench.scaled(500), bench.scaled(50), _WARM_UP_PAGES
            inputs = [_document(Path(folder, f"{n}.{suffix}"), write, n) for n in counts]
            figures += await _growth(
                bench, f"A question about {kind}", "page", _ask_about_pages, *inputs
            )
    return figures


async def hours(bench: Bench) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for seconds in (bench.scaled(4 * 3600), bench.scaled(3600), bench.scaled(300)):
            record_meeting(path := Path(folder, f"{seconds}.m4a"), seconds)
            inputs.append(Input(f"{seconds / 3600:g} h", path, seconds))
        return [
            *await _growth(bench, "Subtitles of a meeting", "hour", _subtitle, *inputs),
            *await _growth(bench, "A question about a meeting", "hour", _ask_about_speech, *inputs),
        ]


def _document(path: Path, write: Callable[[int], bytes], count: int) -> Input:
    path.write_bytes(write(count))
    return Input(f"{count} pages", path, count)


async def _growth(
    bench: Bench, title: str, unit: str, work: Work, long: Input, short: Input, warm_up: Input
) -> list[Figure]:
    """Measure each input in a new gateway, whose workers have started on another file."""
    cpu = Figure(f"{title}, {long.name}", "CPU s")
    own_cpu = Figure("The same, server process", "CPU s")
    own = Figure("The same, server process", "peak MB")
    worker = Figure("The same, largest worker", "peak MB")
    growth = Figure(f"The same, CPU for each {unit} over that of {short.name}", "ratio")
    for _ in range(bench.runs):
        for name, given in ((GATEWAY, long), (short.name, short)):
            with _serving() as (server, model):
                await work(bench, server, model, warm_up)
                model.reset()
                server.tree.forget_peaks()
                before_s = server.tree.root_cpu_s()
                cost, _ = await cost_of(server, work(bench, server, model, given))
                cpu.add(name, cost.cpu_s)
                own_cpu.add(name, server.tree.root_cpu_s() - before_s)
                server_mb, *workers_mb = server.tree.peaks_mb()
            own.add(name, server_mb)
            worker.add(name, max(workers_mb))
            print(f"{title}, {given.name}: calls {dict(model.calls)}", file=sys.stderr)
        growth.add(GATEWAY, cpu.own[-1] / long.size / (cpu.runs[short.name][-1] / short.size))
    return [cpu, own_cpu, own, worker, growth]


@contextmanager
def _serving() -> Iterator[tuple[RunningServer, ScriptedReader]]:
    model = ScriptedReader().start()
    try:
        with gateway(model.url, {"limits": model.limits}, speech={"align": False}) as server:
            yield server, model
    finally:
        model.stop()


async def _ask(bench: Bench, server: RunningServer, path: Path) -> None:
    file = by_id(await bench.driver.upload(server, path))
    body = chat_body(file, text="What was decided?", max_tokens=256, reasoning_effort="none")
    await bench.driver.ask(server, body)


async def _ask_about_pages(
    bench: Bench, server: RunningServer, model: ScriptedReader, given: Input
) -> None:
    await _ask(bench, server, given.path)
    # The first pages of a short document may go as images, in the answer's own call.
    _check_marks(model.shown | set(range(len(model.seen))), given.size, given)


async def _ask_about_speech(
    bench: Bench, server: RunningServer, model: ScriptedReader, given: Input
) -> None:
    await _ask(bench, server, given.path)
    _check_marks(model.shown, model.written, given)


async def _subtitle(
    bench: Bench, server: RunningServer, model: ScriptedReader, given: Input
) -> None:
    with given.path.open("rb") as file:
        subtitles = await bench.driver.transcribe(server, file, response_format="srt")
    _check_marks(set(map(int, MARK.findall(subtitles.decode()))), max(1, model.written), given)


def _check_marks(found: set[int], count: int, given: Input) -> None:
    """Cost would be flat too if a part were left out."""
    if lost := sorted(set(range(count)) - found):
        raise WrongReplyError(f"{given.path.name} of {given.name} lost the marks {lost[:20]}")
