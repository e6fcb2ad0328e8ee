"""The command: list the folder, run it, write the output, and say what became of every file."""

import asyncio
import signal
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.cli.batch.api import GatewayApi
from gateway.cli.batch.folder import FolderFile, FolderListing, list_folder
from gateway.cli.batch.journal import Journal, open_journal
from gateway.cli.batch.lines import Row
from gateway.cli.batch.output import OutputFile, is_earlier_output, journal_path
from gateway.cli.batch.progress import ProgressDisplay
from gateway.cli.batch.question import checked_question
from gateway.cli.batch.run import UNFINISHED, FolderRun
from gateway.cli.client import name_as_text
from gateway.cli.terminal import printable
from gateway.core.errors import BackendError, ConfigError
from gateway.core.request import Json

INTERRUPTED = 130  # as a shell reports Ctrl-C
_NAMES_SHOWN = 10


@dataclass(frozen=True)
class BatchCommand:
    folder: Path
    question: str
    fields: Json
    url: str
    key: str | None
    output: Path | None = None
    overwrite: bool = False
    retry_failed: bool = False

    def run(self) -> int:
        """Return the exit status: 0 only if every file has an answer."""
        # A script's background job starts with it ignored, and `kill -INT` should still stop this.
        with suppress(ValueError):  # not the main thread
            signal.signal(signal.SIGINT, signal.default_int_handler)
        display = ProgressDisplay()
        try:
            self._check_arguments()
            root = self.folder.resolve()
            default = Path(f"{root.name or 'root'}.answers.jsonl")
            output = OutputFile(self.output or default, overwrite=self.overwrite)
            listing = list_folder(root, lambda path: path == output.path or is_earlier_output(path))
            _say_skipped(listing, display)
            if not listing.files:
                raise ConfigError(f"the folder {self.folder} has no file to ask about")
            if not (journal_file := journal_path(output.path)).exists():
                output.check(None)  # now, so that a refusal leaves nothing behind
            with open_journal(journal_file) as journal:
                return asyncio.run(self._run(listing.files, output, journal, display))
        except KeyboardInterrupt:
            display.say(
                "Stopped. A batch that has begun keeps running. Run the command again to go on."
            )
            return INTERRUPTED
        except OSError as error:  # of the temporary folder, say
            raise BackendError(f"{error.filename or 'A file'}: {error.strerror}.") from None

    def _check_arguments(self) -> None:
        if not self.folder.is_dir():
            raise ConfigError(
                f"{printable(str(self.folder))[:200]} is not a folder; write it like "
                'batch photos "What is this?", or use ask for one file'
            )
        if not self.question.strip():
            raise ConfigError("the question is empty")
        if name_as_text(self.question) != self.question:
            raise ConfigError("the question is not UTF-8 text")

    async def _run(
        self,
        files: list[FolderFile],
        output: OutputFile,
        journal: Journal,
        display: ProgressDisplay,
    ) -> int:
        earlier_question = output.check(journal)
        async with aclosing(GatewayApi(self.url, self.key, display.note)) as api:
            question = await checked_question(api, self.question, self.fields)
            if earlier_question not in (None, question.key):
                display.note(
                    f"{output.name} answers another question, and will be replaced. Asking that "
                    "one again brings its answers back."
                )
            journal.remove_failures(question.key, final_too=self.retry_failed)
            run, summary = FolderRun(files, question, api, journal, display), _Summary()
            if kept := sum(row.answer is not None for row in run.rows()):
                display.say(f"{kept} of {len(files)} files have their answer from an earlier run")

            def write() -> None:
                output.write(summary.count(run.rows()), journal, question.key)
                summary.is_written = True

            try:
                with display.showing():
                    await run.run(on_results=write)
            finally:
                summary.say(output.name, display)
        return int(summary.failed > 0)


class _Summary:
    """Counts the rows as they are written."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._failures: list[Row] = []
        self.is_written = False

    @property
    def failed(self) -> int:
        return self._counts["failed"]

    def count(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            kind = {None: "answered", UNFINISHED: "unfinished"}.get(row.error, "failed")
            self._counts[kind] += 1
            self._counts["cut off"] += row.finish_reason == "length"
            if kind == "failed" and self.failed <= _NAMES_SHOWN:
                self._failures.append(row)
            yield row

    def say(self, output: Path, display: ProgressDisplay) -> None:
        if not self.is_written:
            return
        for row in self._failures:
            reason = (row.error or "").removeprefix(f"{row.file.rpartition('/')[2]}: ")
            display.say(f"failed: {row.file}: {reason}", "red")
        if cut := self._counts["cut off"]:
            display.note(f"{cut} of the answers were cut off at the token limit.")
        kinds = (kind for kind in ("answered", "failed", "unfinished") if self._counts[kind])
        display.say(f"wrote {output}: " + ", ".join(f"{self._counts[k]} {k}" for k in kinds))


def _say_skipped(listing: FolderListing, display: ProgressDisplay) -> None:
    for reason, names in listing.skipped.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
        display.say(f"skipped, as {reason}: {', '.join(sorted(names)[:_NAMES_SHOWN])}{more}")
