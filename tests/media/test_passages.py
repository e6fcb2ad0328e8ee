"""Splitting a long text into passages."""

from hypothesis import given
from hypothesis import strategies as st

from gateway.families.tokens import estimate_text_tokens
from gateway.media.document.passages import split, split_spans

PIECES = [
    "word",
    " ",
    "\n",
    "\r\n",
    "\r",
    "\n\n",
    ". ",
    "| a |",
    "|---|",
    "1,2",
    '"',
    "語",
    "😀",
    "x" * 300,
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=200).map("".join)


def pieces(text, max_tokens, field="span"):
    data, spans = text.encode(), (getattr(passage, field) for passage in split(text, max_tokens))
    return [span and data[span[0] : sum(span)].decode() for span in spans]


@given(texts, st.integers(16, 200))
def test_passages_join_to_the_text(text, max_tokens):
    assert "".join(pieces(text, max_tokens)) == text


@given(texts, st.integers(16, 200))
def test_no_passage_is_over_the_limit(text, max_tokens):
    assert all(passage.tokens <= max_tokens for passage in split(text, max_tokens))
    assert all(estimate_text_tokens(piece) <= 2 * max_tokens for piece in pieces(text, max_tokens))


def test_a_cut_falls_at_a_near_blank_line():
    paragraph = "one two three\n" * 6 + "\n"
    assert pieces(paragraph * 4, 30) == [paragraph] * 4


def test_a_long_line_is_cut_between_sentences():
    assert all(piece.endswith("end. ") for piece in pieces("This is not the end. " * 50, 32))


def test_lines_are_counted_with_any_line_ending():
    for ending in ("\n", "\r\n", "\r"):
        assert split(f"word{ending}" * 100, 32)[-1].last_line == 100


def test_only_passages_inside_a_table_have_its_header():
    text = "Prose.\n\n| a | b |\n|---|---|\n" + "| x | y |\n" * 30 + "\n" + "More prose.\n" * 40
    headers = pieces(text, 64, "header")
    assert headers[0] is None
    assert headers[1] == "| a | b |\n"
    assert headers[-1] is None


def test_a_csv_file_has_its_header_with_any_separator_and_under_a_title():
    for mark in ",;\t":
        header = f"name{mark}city{mark}sum\r\n"
        rows = f'"Doe, J"{mark}Oslo{mark}5\r\n' * 60
        assert set(pieces(f"Report{mark}{mark}\r\n\r\n{header}{rows}", 64, "header")[1:]) == {
            header
        }


def test_a_log_has_no_header():
    assert not any(pieces("2026-01-01 10:00:00,123 INFO started\n" * 60, 128, "header"))


def test_spans_keep_their_offsets_in_the_file(tmp_path):
    (path := tmp_path / "text").write_bytes("é-one\nü-two\n".encode())
    first, empty, second = split_spans(path, [(0, 7), (7, 0), (7, 7)], 16)
    assert [first[0].span, empty, second[0].span] == [(0, 7), [], (7, 7)]
