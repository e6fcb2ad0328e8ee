"""`batch`, against a gateway. The model's answer is the word that it finds in the file."""

import asyncio
import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import threading
from collections import Counter
from contextlib import closing, suppress

import pytest
from aiohttp import web
from typer.testing import CliRunner

from gateway.cli.batch import api, batches, run, uploader
from gateway.cli.batch.api import ApiError, GatewayApi
from gateway.cli.batch.output import journal_path
from gateway.cli.main import app
from tests.support.commands import COMMAND, ROOT
from tests.support.serving import free_port, wait_until
from tests.support.stand_in import StandIn, error_response


class Archive:
    """A folder, with the model that answers about it and the command's requests."""

    def __init__(self, root, key):
        self.folder, self.output, self.key = root / "archive", root / "out.jsonl", key
        self.folder.mkdir()
        self.calls, self.requests = [], Counter()
        self.refused, self.going = set(), threading.Event()
        self.going.set()

    def use(self, gateway, backend):
        self.gateway, backend.answer = gateway.with_key(self.key), self._answer

    def add(self, *names, padding=0):
        for name in names:
            (self.folder / name).write_text(f"word_{name}" + "\n" * padding)

    def arguments(self, *flags, question="What?"):
        where = f"--url={self.gateway.url}", f"--api-key={self.key}", f"--output={self.output}"
        return ["batch", str(self.folder), question, "--model=omni", *where, *flags]

    def run(self, *flags, **options):
        return CliRunner().invoke(app, self.arguments(*flags, **options), catch_exceptions=False)

    @property
    def rows(self):
        rows = map(json.loads, self.output.read_text().splitlines())
        return [(row["file"], row["answer"] or row["error"]) for row in rows]

    def listed(self, kind):
        return self.gateway.send(f"/v1/{kind}").json["data"]

    async def _answer(self, request):
        word = re.search(r"word_(\w+)", await request.text())[1]
        self.calls.append(word)
        await asyncio.to_thread(self.going.wait, 60)
        if word in self.refused:
            return error_response(400, "Not this one")
        choice = {"index": 0, "message": {"content": f"Hm</think>{word}"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})


def answered(names):
    return [(name, name) for name in names]


@pytest.fixture
def archive(tmp_path, gateway, backend, key, monkeypatch):
    archive, call = Archive(tmp_path, key), GatewayApi.call_once
    archive.use(gateway, backend)
    archive.after_request = lambda route: None

    async def counted(self, method, path, *args):
        reply = await call(self, method, path, *args)
        archive.requests[route := f"{method} " + re.sub(r"[_-]\w+|\?.*", "", path)] += 1
        archive.after_request(route)
        return reply

    monkeypatch.setattr(GatewayApi, "call_once", counted)
    monkeypatch.setattr(api, "FIRST_PAUSE_S", 0)
    monkeypatch.setattr(batches, "FIRST_POLL_S", 0.02)
    yield archive
    archive.going.set()


def test_every_file_gets_a_row_and_nothing_is_left_on_the_gateway(archive):
    archive.output = archive.folder / "out.jsonl"
    archive.add("a", "b", ".hidden")
    (archive.folder / "b").rename(archive.folder / os.fsdecode(b'b"\xe9\n'))
    (archive.folder / "é.jpg").write_text("Not found")
    done = archive.run()
    assert done.exit_code == 1
    assert archive.rows[:2] == [("a", "a"), ('b"\\xe9\n', "b")]
    assert archive.rows[2][1].startswith("é.jpg: ")
    assert "skipped, as hidden, or the system's own: .hidden" in done.stderr
    assert done.stderr.endswith("out.jsonl: 2 answered, 1 failed\n")
    assert archive.listed("files") == []

    archive.requests.clear()
    assert archive.run().exit_code == 1
    assert len(archive.rows) == 3
    assert set(archive.requests) == {"GET /models", "POST /gateway/plan"}


def test_only_new_and_changed_files_are_asked_about(archive):
    archive.add("a", "b", "c", "d")
    assert archive.run().exit_code == 0
    archive.calls.clear()
    (archive.folder / "a").touch()
    before = (changed := archive.folder / "b").stat()
    changed.write_text("word_B")
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (archive.folder / "c").unlink()
    archive.add("e")
    archive.run()
    assert sorted(archive.calls) == ["B", "e"]
    assert archive.rows == [("a", "a"), ("b", "B"), *answered("de")]


def test_each_question_has_its_own_answers(archive, strict):
    archive.add("a")
    archive.run()
    assert "answers another question" in archive.run(question="Why?").stderr
    archive.run("--max-tokens=99")
    assert archive.calls == ["a"] * 3
    archive.run("--model=strict")
    assert archive.rows == [("a", "Hello.")]
    archive.run()
    assert archive.rows == answered("a")
    assert len(archive.calls) == 3


def test_a_journal_of_format_1_keeps_its_answers(archive):
    with closing(sqlite3.connect(journal_path(archive.output))) as database:
        database.executescript((ROOT / "tests/data/batch-journal-1.sql").read_text())
    archive.add("a", "b")
    assert archive.run().exit_code == 0
    assert archive.rows == answered("ab")
    assert archive.calls == ["b"]


def test_a_refused_file_is_asked_about_again_only_on_request(archive):
    archive.add("a", "b")
    archive.refused = {"b"}
    archive.run()
    archive.refused = set()
    assert archive.run().exit_code == 1
    assert archive.run("--retry-failed").exit_code == 0
    assert sorted(archive.calls) == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("sizes", "refused", "count"),
    [([1000] * 3, 1000, 0), ([100] * 30, 100, 3), ([1] * 10, 1, 5), ([5], 5, 0)],
)
def test_a_full_quota_gives_up_only_the_files_whose_room_the_results_need(sizes, refused, count):
    assert run.files_to_defer(sizes, refused, result_bytes=10) == count


def test_a_429_and_a_503_are_waited_out_but_not_for_ever(archive, monkeypatch):
    refusals = [ApiError("Limited.", 429, wait_s=0.01), *[ApiError("Down.", 503)] * 5]

    def refuse(route):
        if route == "GET /batches/batch" and refusals:
            raise refusals.pop(0)

    archive.add("a")
    archive.after_request = refuse
    with monkeypatch.context() as patch:
        patch.setattr(api, "MAX_OUTAGE_S", 0)
        assert "Gave up after 0 minutes: Down." in archive.run().stderr
    done = archive.run()
    assert done.stderr.count("waiting: Down.") == 1
    assert done.exit_code == 0


class KilledError(Exception):
    pass


@pytest.mark.parametrize("loss", [KilledError(), ApiError("The reply was lost.", 0)])
def test_nothing_is_done_twice_whichever_reply_is_lost(archive, monkeypatch, loss):
    monkeypatch.setattr(uploader, "PART_BYTES", 100)
    for module in uploader, run:
        monkeypatch.setattr(module, "PARALLEL", 1)
    archive.add("a", "b")
    archive.add("c", padding=250)
    lost = {"POST /uploads/upload/parts": 2, "POST /uploads/upload/complete": 1}
    lost |= {"GET /batches/batch": 1, "GET /files/file/content": 1, "DELETE /files/file": 2}

    def lose(route):
        if route in ("POST /files", "POST /batches") or archive.requests[route] == lost.get(route):
            raise loss

    archive.after_request = lose
    for _ in range(10):
        with suppress(KilledError):
            archive.run()
            break
    assert archive.rows == answered("abc")
    assert sorted(archive.calls) == list("abc")
    assert archive.requests["POST /batches"] == 1
    assert archive.listed("files") == []
    # The batch's input is in parts too. Only the part whose id was lost is sent again.
    assert archive.requests["POST /files"] == 2
    assert archive.requests["POST /uploads"] == 2


def test_an_interrupted_run_leaves_its_batch_running_for_the_next(archive):
    archive.add("a", "b")
    archive.going.clear()
    for count, end in enumerate((signal.SIGKILL, signal.SIGINT)):
        with subprocess.Popen([COMMAND, *archive.arguments()], stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if line.startswith(b"finished 0/2"))
            process.send_signal(end)
            assert (b"Run the command again" in process.stderr.read()) == count
    assert process.returncode == 130
    archive.going.set()
    assert archive.run().exit_code == 0
    assert archive.rows == answered("ab")
    assert sorted(archive.calls) == ["a", "b"]
    assert len(archive.listed("batches")) == 1


def test_a_run_that_stops_writes_the_rows_that_it_has(archive, monkeypatch):
    def stop(route):
        if route == "POST /batches" and archive.requests[route] == 2:
            raise KilledError

    monkeypatch.setattr(run, "MAX_LINES", 1)
    archive.add("a", "b")
    archive.after_request = stop
    with pytest.raises(KilledError):
        archive.run()
    assert archive.rows == [("a", "a"), ("b", run.UNFINISHED)]
    (archive.folder / "b").write_text("word_B")  # while its batch runs
    archive.run()
    assert archive.rows == [("a", "a"), ("b", "B")]


def test_a_terminal_gets_a_bar(archive):
    archive.add("a")
    ours, theirs = pty.openpty()
    command, env = [COMMAND, *archive.arguments()], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=env), os.fdopen(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while more := screen.read(4096):
                shown += more
    assert re.search(r"finished .*━.*1/1", shown.decode())


def test_a_new_question_cancels_the_old_batch_and_uses_its_uploads(archive):
    def stop(route):
        if route == "GET /batches/batch" and archive.requests[route] == 1:
            raise KilledError
        if route.endswith("/cancel"):
            archive.going.set()

    archive.add("a", "b")
    archive.going.clear()
    archive.after_request = stop
    with pytest.raises(KilledError):
        archive.run()
    assert archive.run("--model=none", question="Why?").exit_code == 1
    assert not archive.going.is_set()
    assert archive.run(question="Why?").exit_code == 0
    assert [batch["status"] for batch in archive.listed("batches")] == ["completed", "cancelled"]


def test_a_cancelled_batch_stops_the_run_and_the_next_goes_on(archive, threads):
    archive.add("a")
    archive.going.clear()
    first = threads.submit(archive.run)
    wait_until(lambda: archive.calls)
    archive.gateway.send(f"/v1/batches/{archive.listed('batches')[0]['id']}/cancel", {})
    assert "is cancelled" in first.result().stderr
    archive.going.set()
    assert archive.run().exit_code == 0
    assert archive.requests["POST /files"] == 3  # the file once, and two inputs


@pytest.mark.parametrize("most", [1, 9])
def test_an_archive_goes_in_rounds_under_a_quota_and_a_limit_on_lines(archive, start, most):
    limits = {"store": {"max_key_bytes": 200_000}, "jobs": {"max_batch_lines": most}}
    archive.use(start(backend := StandIn(), **limits), backend)
    archive.add(*"abcde", padding=45_000)
    archive.add("b2", padding=300_000)
    assert archive.run().stderr.endswith("5 answered, 1 failed\n")
    rows = dict(archive.rows)
    assert "store.max_key_bytes" in rows.pop("b2")
    assert list(rows.items()) == answered("abcde")
    assert sorted(archive.calls) == list("abcde")


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--model=none", 1, "'none' does not exist"),
        ("--pages=x", 1, "pages"),
        ("--url=http://127.0.0.1:{port}", 1, "Nothing answers at"),
        ("--output={root}/out.txt", 2, "end its name in .jsonl or .csv"),
        ("--output={root}/missing/out.csv", 2, "check that its folder can be written"),
        ("--output={root}/mine.csv", 2, "pass --overwrite"),
    ],
)
def test_a_mistake_is_one_line_before_any_upload(archive, tmp_path, flag, status, message):
    archive.add("a")
    (tmp_path / "mine.csv").write_text("a,b\n")
    done = archive.run(flag.format(root=tmp_path, port=free_port()))
    assert done.exit_code == status
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr
    assert not archive.requests["POST /files"]
