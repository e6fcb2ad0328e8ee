"""Write the rows as JSONL or CSV, and never over a file that the command did not write."""

import csv
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import msgspec

from gateway.cli.batch.journal import Journal
from gateway.cli.batch.lines import Row
from gateway.core.errors import ConfigError
from gateway.media.files import hash_file

_SUFFIXES = (".jsonl", ".ndjson", ".csv")
_JOURNAL = ".batch-journal"
_COLUMNS = [name for name in Row.__struct_fields__ if name != "reasoning"]  # it outgrows a cell
# Some spreadsheets skip spaces first, or take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HEADS = b'{"file": ', '\ufeff"file","answer","error"'.encode()
# Some readers of JSONL, such as Python's str.splitlines, end a line at these too.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def journal_path(output: Path) -> Path:
    """Return where an output's journal is. Both formats share one, so switching asks nothing."""
    return output.with_name(f".{output.stem}{_JOURNAL}")


def is_earlier_output(path: Path) -> bool:
    """Return whether the file is the output of any run, or one of a journal's files."""
    if path.name.startswith("."):
        return _JOURNAL in path.name
    if path.suffix.lower() in _SUFFIXES:
        with suppress(OSError):
            if journal_path(path).exists() and path.is_file():
                with path.open("rb") as file:
                    return file.read(64).startswith(_HEADS)
    return False


def as_text(cell: str) -> str:
    """Return the cell with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


class OutputFile:
    """The output, which is replaced whole, so that it is never half written."""

    def __init__(self, given: Path, *, overwrite: bool) -> None:
        if given.suffix.lower() not in _SUFFIXES:
            raise ConfigError(f"--output is {given}; end its name in .jsonl or .csv")
        self.name, self.path = given, Path(os.path.realpath(given))
        self._is_csv = given.suffix.lower() == ".csv"
        self._overwrite = overwrite

    def check(self, journal: Journal | None) -> str | None:
        """Raise unless the file may be replaced. Return the question that it answers, if any."""
        try:
            if not self.path.exists():
                return None
            if not self.path.is_file():
                raise ConfigError(f"--output is {self.name}, which is not a file")
            question = journal.question_of_output(hash_file(self.path).digest) if journal else None
            if question or self._overwrite or not self.path.stat().st_size:
                return question
        except OSError as error:
            raise ConfigError(f"cannot read {self.name}: {error.strerror}") from None
        raise ConfigError(
            f"{self.name} exists, and is not as this command wrote it; move it, name another "
            "--output, or pass --overwrite"
        )

    def write(self, rows: Iterable[Row], journal: Journal, question: str) -> None:
        partial = Path(f"{journal_path(self.path)}-output")
        # Excel needs the byte order mark to read UTF-8.
        encoding, write = ("utf-8-sig", _write_csv) if self._is_csv else ("utf-8", _write_jsonl)
        try:
            with partial.open("w", encoding=encoding, newline="") as file:
                with suppress(OSError):  # an output that was made private stays so
                    partial.chmod(self.path.stat().st_mode)
                write(rows, file)
                file.flush()
                os.fsync(file.fileno())
            self.check(journal)  # again, since hours may have passed
            journal.save_output(hash_file(partial).digest, question)
            partial.replace(self.path)
        except OSError as error:
            raise ConfigError(
                f"cannot write {self.name}: {error.strerror}; the answers are kept for the next run"
            ) from None
        finally:
            with suppress(OSError):
                partial.unlink()


def _write_jsonl(rows: Iterable[Row], file: TextIO) -> None:
    for row in rows:
        line = json.dumps(msgspec.structs.asdict(row), ensure_ascii=False)
        file.write(line.translate(_LINE_BREAKS) + "\n")


def _write_csv(rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for row in rows:
        values = msgspec.structs.asdict(row) | {"notes": "\n".join(row.notes)}
        cells = (values[column] for column in _COLUMNS)
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in cells])
