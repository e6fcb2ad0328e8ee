"""`doctor`: check each backend, and print a table of findings for it."""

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
from gateway.config.backends import BackendSettings
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError
from gateway.core.validation import suggest
from gateway.doctor.checks import run_checks, unreachable
from gateway.doctor.findings import Finding
from gateway.doctor.gpu import gpu_finding
from gateway.doctor.needle import NeedleResult, NeedleSearch, needle_findings
from gateway.doctor.target import connect

_STYLES = {"ok": "green", "note": "yellow", "unknown": "yellow", "fault": "bold red"}
_PIPED_COLUMNS = 200
_ANY_CONTEXT = 2**30
_DECODER = "media.video.decoder"


def run(
    settings: Settings,
    names: Sequence[str],
    model: str | None,
    max_context: int | None,
    *,
    needle: bool,
    as_json: bool,
) -> bool:
    """Check the named backends, or all, and print the findings. Return True if none is a fault."""
    labels = [entry.label for entry in settings.backends]
    if not labels:
        raise ConfigError("backends: there is none, and the built-in model needs no check")
    if max_context and not needle:
        raise ConfigError("--max-context is for --needle; add that, or leave it out")
    for name in set(names).difference(labels):
        raise ConfigError(f"--name: no backend is called {name!r}; {suggest(name, labels)}")
    logging.getLogger("gateway").setLevel(logging.ERROR)  # the findings cover what it would warn of
    out, stderr, results = Console(), Console(stderr=True), {}
    if not out.is_terminal:
        out.width = _PIPED_COLUMNS
    for entry in settings.backends:
        if not names or entry.label in names:
            chosen = entry.model_copy(update={"model": model}) if model else entry
            work = (
                _search_needle(chosen, settings, max_context, stderr)
                if needle
                else _check(chosen, settings, stderr)
            )
            results[entry.label] = asyncio.run(work)
            if not as_json:
                out.print(_table(entry.label, results[entry.label]))
    if settings.media.video.decoder == "nvdec" and not (names or needle):
        results[_DECODER] = [gpu_finding(settings.media)]
        if not as_json:
            out.print(_table(_DECODER, results[_DECODER]))
    faults = sum(finding.verdict == "fault" for found in results.values() for finding in found)
    if as_json:
        print(json.dumps({name: list(map(asdict, f)) for name, f in results.items()}, indent=2))
    else:
        print(f"{faults or 'No'} fault{'s' * (faults != 1)} found.")
    return not faults


async def _check(entry: BackendSettings, settings: Settings, stderr: Console) -> list[Finding]:
    with stderr.status(Text(f"Checking {entry.label}")):
        async with connect(entry, settings) as target:
            return [finding async for finding in run_checks(target, entry)]


async def _search_needle(
    entry: BackendSettings, settings: Settings, max_context: int | None, stderr: Console
) -> list[Finding]:
    """Run the needle search with thinking off, and then on if the model can think."""
    async with connect(entry, settings) as target:
        upstream = target.upstream
        if not upstream.up:
            return [unreachable(upstream)]
        # The gateway must not fit these prompts by its own estimate: the server counts them.
        unlimited = {"trusted_context": None, "max_model_len": _ANY_CONTEXT}
        upstream.resolver.configured = entry.model_copy(update=unlimited)
        upstream.resolver.discover(upstream.resolver.discovered)
        context = entry.over(upstream.resolver.discovered).over(entry.preset).max_model_len
        if not (context or max_context):
            raise ConfigError(f"{entry.label} does not tell its context; pass --max-context")
        results: dict[bool, NeedleResult] = {}
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=stderr) as bars:
            for thinking in (False, True)[: 1 + (upstream.capabilities.thinking is not None)]:
                title = f"{entry.label}, thinking {'on' if thinking else 'off'}"
                bar = bars.add_task(title, total=1000)

                def show(length: int, done: int, bar: TaskID = bar, title: str = title) -> None:
                    bars.update(bar, completed=done, description=f"{title}: {length:,} tokens")

                search = NeedleSearch(
                    target, context or _ANY_CONTEXT, max_context, thinking=thinking
                )
                results[thinking] = await search.run(show)
    full_context = bool(context and (max_context is None or max_context >= context))
    return needle_findings(results[False], results.get(True), full_context=full_context)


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
