"""Passing plain deltas on as bytes changes nothing in a reply."""

import asyncio
import json
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.http import Connection
from gateway.backends.vllm.backend import VllmBackend
from gateway.config.backends import BackendSettings
from gateway.config.settings import Timeouts
from gateway.core.context import ResponseMetadata
from gateway.core.plain import MAX_MISSES, PlainDelta, PlainDeltaReader, chunks_of
from gateway.formats.chat.decode import decode_chat
from gateway.formats.chat.encode import ChatEncoder
from gateway.formats.chat.tools import CallFormat
from gateway.parsing.choice import ParserConfig, make_choice_parser
from gateway.parsing.unescape import EscapedWord
from tests.support.reading import REPLY_WORDS, reader_for

AWKWARD = ['"', "\\", '"}}]}\n\ndata: {', "[7]", "\0", "\u2028", "é", '"delta":{"content":']
WORDS = [*(word for word in REPLY_WORDS if word != "<unk>"), *AWKWARD]
# The last three are a special token, and the halves of one character.
TOKENS = [*(word.encode() for word in WORDS), b"<|im_start|>", b"\xc3", b"\xa9"]
SEPARATOR = len(TOKENS)
TOOLS = [{"type": "function", "function": {"name": "get_tide"}}]


def chunk(text="a", field="content", top=(), **fields):
    choice = {"index": 0, "delta": {field: text}, "logprobs": None, "finish_reason": None}
    return {"id": "chatcmpl-1", "model": "omni", "choices": [choice | fields], **dict(top)}


def event(data, **options):
    options = {"separators": (",", ":"), "ensure_ascii": False} | options
    return f"data: {json.dumps(data, **options)}\n\n".encode()


def reader_after(*chunks, between_events=True):
    reader = PlainDeltaReader()
    reader.follow(list(chunks), between_events=between_events)
    return reader


@given(st.text(min_size=1), st.sampled_from([None, 0, 131071]), st.booleans())
def test_a_plain_delta_is_its_whole_chunk(text, token, ascii_only):
    def with_text(text, token):
        return chunk(text, token_ids=None if token is None else [token])

    reader = reader_after(with_text("a", None if token is None else 1))
    plain = reader.match(event(with_text(text, token), ensure_ascii=ascii_only))
    assert (plain.text, plain.token) == (text, token)
    assert plain.as_chunk() == with_text(text, token)


@pytest.mark.parametrize(
    "received",
    [
        event(chunk("")),
        event(chunk(["a"])),
        event(chunk(field="reasoning")),
        event(chunk(index=1)),
        event(chunk(finish_reason="stop")),
        event(chunk(token_ids=[1])),
        event(chunk(delta={"content": "a", "refusal": "b"})),
        event(chunk(top={"id": "chatcmpl-2"})),
        event(chunk(top={"error": {"message": "It broke."}})),
        event(chunk()) * 2,
        event(chunk())[:-1],
        event(chunk("\ud800"), ensure_ascii=True),
        event(chunk()).replace(b'"a"', b'"\xff"'),
        event(chunk()).replace(b'"a"', b'"a\n\nb"'),
    ],
)
def test_any_other_difference_is_no_plain_delta(received):
    assert reader_after(chunk()).match(received) is None


@pytest.mark.parametrize("ids", [b"[1,2]", b"[]", b"null", b"[01]", b"[-1]", b"[1.5]"])
def test_a_plain_delta_has_exactly_one_token_if_its_template_had(ids):
    received = event(chunk(token_ids=[1])).replace(b"[1]", ids)
    assert reader_after(chunk(token_ids=[1])).match(received) is None


@pytest.mark.parametrize(
    "first",
    [
        chunk(logprobs={"content": []}),
        chunk(top={"usage": {"completion_tokens": 1}}),
        chunk(message=None),
        {"choices": [{"token_ids": [1], "index": 0, "delta": {"content": "a"}}]},
    ],
)
def test_a_chunk_with_more_than_text_is_no_template(first):
    assert reader_after(first).match(event(first)) is None


def test_bytes_in_the_middle_of_an_event_are_no_plain_delta():
    assert reader_after(chunk(), between_events=False).match(event(chunk())) is None


def test_a_stream_whose_events_never_repeat_is_not_followed_for_long():
    reader = PlainDeltaReader()
    for _ in range(MAX_MISSES + 2):
        reader.follow([chunk()], between_events=True)
    assert reader.match(event(chunk())) is None


class Reads(Connection):
    """A connection whose reply comes in exactly these reads."""

    def __init__(self, reads):
        super().__init__(BackendSettings(url="http://127.0.0.1:1"), Timeouts())
        self._reads = iter(reads)

    async def _send(self, *_):
        async def read(intercept):
            return next(self._reads, b"")

        return nullcontext(Mock(status=200, content_type=b"text/event-stream", read=read))

    async def call(self, url, payload, _):
        if url.endswith("/tokenize"):
            return {"tokens": [SEPARATOR]}
        pieces = (TOKENS[t] if t < SEPARATOR else b"<|im_end|>" for t in payload["tokens"])
        return {"prompt": b"".join(pieces).decode(errors="replace")}


async def relayed(reads, fields, *, raw, whole=False):
    """The client's bytes, and how many deltas were passed on undecoded. `whole` decodes them."""
    body = {"model": "omni", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    request = decode_chat(json.dumps(body | fields).encode(), 2**20)
    parser = reader_for(fields, parser=True, kept_bytes=1000)
    encoder = ChatEncoder(request, "1", ["reasoning", "reasoning_content"], CallFormat())
    payload = body | fields | {"chat_template_kwargs": {"enable_thinking": True}}
    out, passed = b"", 0
    async for batch in VllmBackend(Reads(reads)).chat(payload, {}, raw=raw):
        plain = not whole and isinstance(batch, PlainDelta)
        if plain and (text := parser.pass_through(batch)):
            out, passed = out + encoder.feed_text(text), passed + 1
        elif plain and (parsed := parser.feed_plain(batch)):
            out, passed = out + encoder.feed([parsed]), passed + 1
        else:
            out += encoder.feed(list(map(parser.feed, chunks_of(batch))))
    written = parser.written(0)
    kept = written.reasoning, written.content, written.deltas
    out += encoder.feed([parser.close()]) + encoder.finish(ResponseMetadata())
    return (out, kept), passed


def reply_of(steps, *, with_ids, n=1):
    chunks = []
    for token, field, index in steps:
        text = TOKENS[token].decode(errors="ignore")
        chunks.append(chunk(text, field, index=index % n, token_ids=[token] if with_ids else None))
    return [*chunks, *(chunk("", index=index, finish_reason="stop") for index in range(n))]


@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, len(TOKENS) - 1), max_size=6),
            st.sampled_from(["content", "reasoning", "reasoning_content"]),
            st.integers(0, 1),
        ),
        max_size=6,
    ),
    st.sampled_from(
        [{}, {"tools": TOOLS}, {"n": 2}, {"stop": "é"}, {"return_token_ids": True}, {"model": "\0"}]
    ),
    st.booleans(),
    st.booleans(),
)
def test_the_client_gets_the_same_bytes_as_if_every_event_were_decoded(runs, fields, raw, whole):
    # Twice over, since a token is passed on only once its text is cached.
    steps = [(token, field, index) for tokens, field, index in runs * 2 for token in tokens]
    with_ids = raw or "return_token_ids" in fields
    chunks = reply_of(steps, with_ids=with_ids, n=fields.get("n", 1))
    spaced = [event(each, separators=(", ", ": ")) for each in chunks]  # which fit no template
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("secrets.token_hex", lambda _: "0")  # for the ids of calls
        plain, _ = asyncio.run(relayed(map(event, chunks), fields, raw=raw, whole=whole))
        decoded, passed = asyncio.run(relayed(spaced, fields, raw=raw))
    assert passed == 0
    assert plain == decoded


@pytest.mark.parametrize("raw", [False, True])
async def test_all_but_the_first_of_a_run_of_deltas_are_passed_on(raw):
    chunks = reply_of([(WORDS.index("é"), "content", 0)] * 50, with_ids=raw)
    _, passed = await relayed(map(event, chunks), {}, raw=raw)
    assert passed == 49


def parsed(config, deltas, *, skipping):
    """All that parsing gives, and how many deltas skipped the stages."""
    notes, repairs, runs, events, skipped = [], set(), [], [], 0
    parser = make_choice_parser(config, notes, repairs, runs)
    for field, text in deltas:
        if not skipping:
            fields = (None, text) if field == "content" else (text, None)
            events += parser.feed(*fields, None, complete=False)
        elif passed := parser.pass_through(field, text):
            events, skipped = [*events, passed], skipped + 1
        else:
            events += parser.feed_plain(field, text)
    kept = parser.written.reasoning, parser.written.content, parser.written.spaces
    events += parser.finish("stop", len(deltas), at_token_limit=False)
    return (events, kept, notes, repairs, runs), skipped


OPTIONS = [
    {},
    {"starts_in_answer": True},
    {"joins_fields": True},
    {"escapes": frozenset({EscapedWord("/think", 1)})},
    {"tools": reader_for({"tools": TOOLS}).config.tools},
    {"structured": True},
    {"hide_reasoning": True},
    {"reasoning_as_answer": True},
    {"stops": ("a7",)},
    {"hides_unk": True},
]
PIECES = ["a", "a", " a", "7", "a ", "\n", "{", "`", "/", "\u200b", "think", ">", "!" * 130]
TAGS = ["<", "</", "<think>", "</think>", "<unk>" * 15 + "<un", "k>", "<function=get_tide>"]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("thinking", [None, False, True])
@settings(max_examples=60)
@given(
    st.booleans(),
    st.lists(
        st.tuples(
            st.sampled_from(["content", "reasoning"]),
            st.lists(st.sampled_from(PIECES + TAGS), min_size=2, max_size=12),
        ),
        max_size=3,
    ),
)
def test_skipping_the_stages_changes_nothing(options, thinking, in_reasoning, runs):
    config = ParserConfig(thinking, in_reasoning, kept_bytes=10_000, **options)
    deltas = [(field, text) for field, texts in runs for text in ["a", "a", *texts]]
    assert parsed(config, deltas, skipping=True)[0] == parsed(config, deltas, skipping=False)[0]


@pytest.mark.parametrize(
    ("field", "in_reasoning"), [("content", False), ("content", True), ("reasoning", False)]
)
def test_words_after_the_first_skip_the_stages(field, in_reasoning):
    config = ParserConfig(True, in_reasoning, kept_bytes=10_000)
    assert parsed(config, [(field, "A"), *[(field, " word")] * 9], skipping=True)[1] == 9
