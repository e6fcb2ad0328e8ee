"""Record what a run has done and is about to do, in SQLite, so that the next can go on from there.

Whatever the gateway is asked to create is recorded first, under a name by which it can be found
again. So a run may be killed between any two steps. The journal is locked while it is open.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from gateway.cli.batch.lines import FileResult, Row
from gateway.core.errors import ConfigError

FORMAT = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS digests (name TEXT PRIMARY KEY, stamp TEXT, digest TEXT);
CREATE TABLE IF NOT EXISTS uploads (token TEXT PRIMARY KEY, record BLOB);
CREATE TABLE IF NOT EXISTS batch (id INTEGER PRIMARY KEY, record BLOB);
CREATE TABLE IF NOT EXISTS results (
    question TEXT, name TEXT, digest TEXT, record BLOB, failed INTEGER, final INTEGER,
    PRIMARY KEY (question, name, digest)
);
CREATE TABLE IF NOT EXISTS unwanted (file_id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outputs (digest TEXT PRIMARY KEY, question TEXT);
PRAGMA user_version = {FORMAT};
"""


class UploadRecord(msgspec.Struct):
    """One version of a file, on the gateway or on its way there."""

    token: str  # random; in the upload's name, and its line's custom_id
    name: str  # empty for a batch's input file
    digest: str
    file_id: str | None = None
    upload_id: str | None = None  # while it goes in parts
    part_ids: dict[int, str] = {}  # by offset


class BatchRecord(msgspec.Struct):
    """The batch whose results are yet to be recorded. There is at most one."""

    question: str
    input_file_id: str
    tokens: list[str]  # of its lines' uploads
    id: str | None = None


class Journal:
    """A `question` here is a digest of all that is sent beside a file."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block's changes all at once, or not at all. It must not await."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def digest(self, name: str, stamp: str) -> str | None:
        """Return the file's digest, if it has not changed since it was read."""
        query = "SELECT digest FROM digests WHERE name = ? AND stamp = ?"
        found = self._db.execute(query, (name, stamp)).fetchone()
        return found[0] if found else None

    def save_digest(self, name: str, stamp: str, digest: str) -> None:
        self._db.execute("REPLACE INTO digests VALUES (?, ?, ?)", (name, stamp, digest))

    def uploads(self) -> list[UploadRecord]:
        rows = self._db.execute("SELECT record FROM uploads ORDER BY rowid")
        return [msgspec.json.decode(record, type=UploadRecord) for (record,) in rows]

    def save_upload(self, upload: UploadRecord) -> None:
        values = upload.token, msgspec.json.encode(upload)
        self._db.execute("REPLACE INTO uploads VALUES (?, ?)", values)

    def remove_upload(self, upload: UploadRecord) -> None:
        self._db.execute("DELETE FROM uploads WHERE token = ?", (upload.token,))

    def batch(self) -> BatchRecord | None:
        found = self._db.execute("SELECT record FROM batch").fetchone()
        return msgspec.json.decode(found[0], type=BatchRecord) if found else None

    def save_batch(self, batch: BatchRecord) -> None:
        self._db.execute("REPLACE INTO batch VALUES (1, ?)", (msgspec.json.encode(batch),))

    def remove_batch(self) -> None:
        self._db.execute("DELETE FROM batch")

    def row(self, question: str, name: str, digest: str) -> Row | None:
        query = "SELECT record FROM results WHERE question = ? AND name = ? AND digest = ?"
        found = self._db.execute(query, (question, name, digest)).fetchone()
        return msgspec.json.decode(found[0], type=Row) if found else None

    def save_result(self, question: str, digest: str, result: FileResult) -> None:
        row, failed = result.row, result.row.error is not None
        values = question, row.file, digest, msgspec.json.encode(row), failed, result.final
        self._db.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", values)

    def remove_failures(self, question: str, *, final_too: bool) -> None:
        query = "DELETE FROM results WHERE question = ? AND failed AND (? OR NOT final)"
        self._db.execute(query, (question, final_too))

    def unwanted(self) -> list[str]:
        """Return the ids of the files that are still to be deleted from the gateway."""
        return [file_id for (file_id,) in self._db.execute("SELECT file_id FROM unwanted")]

    def save_unwanted(self, file_id: str) -> None:
        self._db.execute("REPLACE INTO unwanted VALUES (?)", (file_id,))

    def remove_unwanted(self, file_id: str) -> None:
        self._db.execute("DELETE FROM unwanted WHERE file_id = ?", (file_id,))

    def question_of_output(self, digest: str) -> str | None:
        """Return what an output with this content answers, or None if no run wrote it."""
        query = "SELECT question FROM outputs WHERE digest = ?"
        found = self._db.execute(query, (digest,)).fetchone()
        return found[0] if found else None

    def save_output(self, digest: str, question: str) -> None:
        self._db.execute("REPLACE INTO outputs VALUES (?, ?)", (digest, question))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Yield the journal at `path`, made if need be. Its failures become ConfigErrors."""
    database = None
    try:
        database = sqlite3.connect(path, timeout=1, isolation_level=None)
        # The lock comes first, so that the log needs no shared memory and works on any volume.
        database.executescript(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        )
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise ConfigError(f"{path} is from a later release; upgrade, or name another --output")
        database.executescript(f"BEGIN; {_SCHEMA} COMMIT")
        yield Journal(database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ConfigError(
                f"another run is using {path}; wait for it, or name another --output"
            ) from None
        raise ConfigError(
            f"cannot keep the run's progress in {path}: {error}; check that its folder can be "
            "written, or name another --output"
        ) from None
    finally:
        if database:
            database.close()
