"""The folder that `batch` reads, and the files that it writes."""

import csv
import errno
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gateway.cli.batch.folder import list_folder
from gateway.cli.batch.journal import open_journal
from gateway.cli.batch.lines import Row
from gateway.cli.batch.output import OutputFile, is_earlier_output, journal_path
from gateway.core.errors import ConfigError


def write(path, *rows, overwrite=False):
    with open_journal(journal_path(path)) as journal:
        OutputFile(path, overwrite=overwrite).write(rows, journal, "question")


def cells(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_entry_is_listed_or_skipped_for_a_reason(tmp_path, monkeypatch):
    junk = [".DS_Store", "Thumbs.db", "sub/~$a.docx"]
    for name in (
        "sub/b",
        "a\n.txt",
        os.fsdecode(b"caf\xe9"),
        ".git/x",
        "locked/x",
        "data.csv",
        *junk,
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "empty").touch()
    for name, target in {"link": "sub/b", "broken": "gone", "sub/loop": ".."}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    write(tmp_path / "data.jsonl", Row("a"))

    def iterdir(folder, original=Path.iterdir):  # since root may read any folder
        if folder.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    listing = list_folder(tmp_path, is_earlier_output)
    assert {file.name: file.fault for file in listing.files} == {
        "a\n.txt": None,
        "broken": "It cannot be read: No such file or directory.",
        "caf\\xe9": None,
        "data.csv": None,
        "empty": "The file is empty.",
        "link": None,
        "locked/": "It cannot be read: Permission denied.",
        "pipe": "It is a pipe, socket or device, and not a file.",
        "sub/b": None,
    }
    assert {reason: set(names) for reason, names in listing.skipped.items()} == {
        "hidden, or the system's own": {".git", *junk},
        "linked to a folder": {"sub/loop"},
        "written by this command": {"data.jsonl", ".data.batch-journal"},
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t1", "\r1", "\n =1", "\uff1d1"])
def test_a_cell_that_would_be_a_formula_stays_text(tmp_path, text):
    write(path := tmp_path / "out.csv", Row(text, text, text, [text], model=text))
    (row,) = cells(path)
    assert {row[name] for name in ("file", "answer", "error", "notes", "model")} == {f"'{text}"}


def test_any_other_text_is_written_as_it_is(tmp_path):
    text = 'é 猫, "a"=b\r\nc\u2028d'
    for name in "out.csv", "out.jsonl":
        write(tmp_path / name, Row("=a", text))
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert cells(tmp_path / "out.csv")[0]["answer"] == text
    (row,) = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (row["file"], row["answer"]) == ("=a", text)


def test_an_edited_output_is_replaced_only_on_request(tmp_path):
    write(path := tmp_path / "out.csv", Row("a"))
    write(path, Row("b"))
    path.write_text(edited := path.read_text() + "my notes\n")
    with pytest.raises(ConfigError, match="--overwrite"):
        write(path, Row("c"))
    assert path.read_text() == edited
    write(path, Row("c"), overwrite=True)
    assert [row["file"] for row in cells(path)] == ["c"]


def test_a_journal_is_for_one_run_at_a_time(tmp_path):
    write(path := tmp_path / "out.csv")
    with open_journal(journal_path(path)), pytest.raises(ConfigError, match="another run"):
        write(path)


def test_a_later_releases_journal_is_left_alone(tmp_path):
    with closing(sqlite3.connect(journal_path(path := tmp_path / "out.csv"))) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(ConfigError, match="later release"):
        write(path)
