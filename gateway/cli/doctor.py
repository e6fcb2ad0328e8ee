"""`doctor`: examine each backend, and print a table of findings for it."""

import asyncio
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gateway.cli.terminal import printable
from gateway.config.settings import BackendSettings, Settings
from gateway.doctor.exam import examine, unreachable
from gateway.doctor.findings import Finding
from gateway.doctor.needle import Reach, Search, advice
from gateway.doctor.patient import admit
from gateway.errors import ConfigError
from gateway.validation import suggest

_STYLES = {"ok": "green", "note": "yellow", "unknown": "yellow", "fault": "bold red"}
_PIPED_COLUMNS = 200
_ANY_CONTEXT = 2**30


def run(
    settings: Settings, names: Sequence[str], most: int | None, *, needle: bool, as_json: bool
) -> bool:
    """Whether no backend has a fault."""
    labels = [entry.label for entry in settings.backends]
    if not labels:
        raise ConfigError("backends: there is none, and the built-in model needs no check")
    if most and not needle:
        raise ConfigError("--max-context is for --needle; add that, or leave it out")
    for name in set(names).difference(labels):
        raise ConfigError(f"--name: no backend is called {name!r}; {suggest(name, labels)}")
    logging.getLogger("gateway").setLevel(logging.ERROR)  # the table says it all
    out, aside, results = Console(), Console(stderr=True), {}
    if not out.is_terminal:
        out.width = _PIPED_COLUMNS
    for entry in settings.backends:
        if not names or entry.label in names:
            work = (
                _needle(entry, settings, most, aside) if needle else _exam(entry, settings, aside)
            )
            results[entry.label] = asyncio.run(work)
            if not as_json:
                out.print(_table(entry.label, results[entry.label]))
    faults = sum(finding.verdict == "fault" for found in results.values() for finding in found)
    if as_json:
        print(json.dumps({name: list(map(asdict, f)) for name, f in results.items()}, indent=2))
    else:
        print(f"{faults or 'No'} fault{'s' * (faults != 1)} found.")
    return not faults


async def _exam(entry: BackendSettings, settings: Settings, aside: Console) -> list[Finding]:
    with aside.status(Text(f"Checking {entry.label}")):
        async with admit(entry, settings) as patient:
            return [finding async for finding in examine(patient, entry)]


async def _needle(
    entry: BackendSettings, settings: Settings, most: int | None, aside: Console
) -> list[Finding]:
    # The gateway must not fit these prompts by its own estimate: the server counts them.
    unfitted = entry.model_copy(update={"trusted_context": None, "max_model_len": _ANY_CONTEXT})
    async with admit(unfitted, settings) as patient:
        member = patient.member
        if not member.up:
            return [unreachable(member)]
        context = entry.over(member.beliefs.revealed).over(entry.preset).max_model_len
        if not (context or most):
            raise ConfigError(f"{entry.label} does not tell its context; pass --max-context")
        reaches: dict[bool, Reach] = {}
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=aside) as bars:
            for thinking in (False, True)[: 1 + (member.capabilities.thinking is not None)]:
                title = f"{entry.label}, thinking {'on' if thinking else 'off'}"
                bar = bars.add_task(title, total=1000)

                def show(length: int, done: int, bar: TaskID = bar, title: str = title) -> None:
                    bars.update(bar, completed=done, description=f"{title}: {length:,} tokens")

                search = Search(patient, context or _ANY_CONTEXT, most, thinking=thinking)
                reaches[thinking] = await search.run(show)
    whole = bool(context and (most is None or most >= context))
    return advice(reaches[False], reaches.get(True), whole_context=whole)


def _table(name: str, found: list[Finding]) -> Table:
    table = Table(title=Text(name, "bold"), title_justify="left", show_lines=True)
    table.add_column("Check", no_wrap=True)
    table.add_column("", no_wrap=True)
    table.add_column("Finding", overflow="fold")
    for finding in found:
        # Not in a column of its own, where a narrow terminal would break its flags in two.
        fix = Text(f"\nFix: {finding.fix}" if finding.fix else "", "bold")
        verdict = Text(finding.verdict, _STYLES[finding.verdict])
        table.add_row(finding.check, verdict, Text(printable(finding.seen)) + fix)
    return table
