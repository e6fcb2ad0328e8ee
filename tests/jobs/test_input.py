"""Reading a batch's input file, and the decisions about its lines."""

import codecs
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.jobs.batch_input import MAX_ERRORS, MAX_SHARDS, SHARD_LINES, check_input
from gateway.jobs.batch_plan import read_shard
from tests.support.batches import CHAT, jsonl, line, lines

CLEAN = jsonl(lines(3))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


def check(content, max_lines=10**6):
    """The errors, and each shard's lines as their ids and bodies."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content)
        checked = check_input(path, index := Path(folder, "index"), CHAT, max_lines)
        shards = [read_shard(index, span) for span in checked.shards]
    return checked.errors, [
        [(each.custom_id, json.loads(content[each.offset :][: each.size])) for each in shard]
        for shard in shards
    ]


def about(name, source):
    return line(name, {"type": "file", "file": {"file_id": source}})


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.rstrip(),
        b"\n \t\r\n" + CLEAN.replace(b"\n", b"\n\n"),
        b"".join(codecs.BOM_UTF8 + each for each in CLEAN.splitlines(keepends=True)),
        CLEAN.replace(b'"POST"', b'"post"').replace(b'"/v1', b'"v1'),
        CLEAN.replace(b'{"custom_id"', b'  {"custom_id"').replace(b": ", b" : "),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(content):
    assert check(content) == check(CLEAN)


@pytest.mark.parametrize(
    ("second", "code", "param"),
    [
        (b"{", "invalid_json_line", None),
        (b"[1]", "invalid_json_line", None),
        (b'{"custom_id": "\xe9"}', "invalid_json_line", None),
        (b'{"body": ' + b"[" * 100_000, "invalid_json_line", None),
        (jsonl([line("x")]).rstrip() * 2, "invalid_json_line", None),
        ({"custom_id": None}, "invalid_custom_id", "custom_id"),
        ({"custom_id": 7}, "invalid_custom_id", "custom_id"),
        ({"custom_id": "x" * 2000}, "invalid_custom_id", "custom_id"),
        ({"custom_id": "0"}, "duplicate_custom_id", "custom_id"),
        ({"method": "GET"}, "invalid_method", "method"),
        ({"url": "/v1/responses"}, "mismatched_endpoint", "url"),
        ({"body": "{}"}, "invalid_body", "body"),
        ({"temperature": 0}, "unknown_parameter", "temperature"),
        (b'{"messages": []}', "missing_required_parameter", "custom_id"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_line_is_named_by_its_number_in_an_editor(second, code, param):
    second = second if isinstance(second, bytes) else jsonl([line("x") | second])

    [error], shards = check(jsonl(lines(1)) + b"\n" + second)

    assert (error.line, error.code, error.param) == (3, code, param)
    assert not shards


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no lines"),
        (codecs.BOM_UTF8 + b"\r\n", "no lines"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (json.dumps(lines(2)).encode(), "each request on a line of its own"),
        (json.dumps(line("a"), indent=2).encode(), "each request on a line of its own"),
    ],
)
def test_a_file_of_another_kind_gets_its_cause(content, cause):
    assert cause in check(content)[0][0].message


def test_errors_and_lines_are_bounded():
    assert len(check(b"x\n" * 10_000)[0]) == MAX_ERRORS + 1
    assert not check(CLEAN, max_lines=3)[0]
    assert check(CLEAN, max_lines=2)[0][0].line == 3


def test_half_an_emoji_does_not_fail_the_file():
    [[(_, body)]] = check(jsonl([line("a", body={"prompt": "\ud83d"})]))[1]

    assert body == {"prompt": "\ud83d"}


def test_lines_that_share_media_share_a_shard():
    requests = [about(f"{file}{question}", file) for question in "123" for file in "abc"]

    shards = check(jsonl(requests))[1]

    assert [[name for name, _ in shard] for shard in shards] == [
        [f"{file}{question}" for question in "123"] for file in "abc"
    ]


def test_many_lines_about_one_file_are_still_shared_out():
    shards = check(jsonl([about(str(n), "a") for n in range(3 * SHARD_LINES)]))[1]

    assert list(map(len, shards)) == [SHARD_LINES] * 3


def test_the_number_of_shards_is_bounded():
    content = b"".join(
        b'{"custom_id":"%d","method":"POST","url":"%b","body":{}}\n' % (n, CHAT.encode())
        for n in range(70_000)
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content)
        shards = check_input(path, Path(folder, "index"), CHAT, 10**6).shards

    assert len(shards) <= MAX_SHARDS
    assert sum(shard.lines for shard in shards) == 70_000


@given(
    st.dictionaries(
        st.text(min_size=1, max_size=6),
        st.dictionaries(st.sampled_from(["url", "file_id", "model", "body"]), VALUES),
        min_size=1,
    ),
    st.sampled_from(["\n", "\r\n", "\n\n", " \n\ufeff"]),
    st.booleans(),
    st.randoms(),
)
def test_every_body_is_found_once_as_it_was_written(bodies, separator, as_ascii, random):
    texts = []
    for name, body in bodies.items():
        keys = list((line(name) | {"body": body}).items())
        random.shuffle(keys)
        texts.append(json.dumps(dict(keys), ensure_ascii=as_ascii))

    errors, shards = check(separator.join(texts).encode())

    assert not errors
    assert sum(map(len, shards)) == len(bodies)
    assert {name: body for shard in shards for name, body in shard} == bodies


@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=5))
def test_a_damaged_file_has_errors_or_shards(at, cut, new):
    content = CLEAN[:at] + new + CLEAN[at + cut :]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content)
        checked = check_input(path, Path(folder, "index"), CHAT, 9)

    assert bool(checked.errors) != bool(checked.shards)
