"""HTML: its source without embedded base64, and its readable text."""

import base64
import random
import re
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from gateway.core.errors import MediaLimitError
from gateway.media.document.html import is_html, readable_text
from gateway.media.document.text import analyse_text, read_text
from gateway.media.files import hash_file
from tests.support.media import file, user
from tests.support.stand_in import StandIn

DATA = base64.b64encode(random.Random(1).randbytes(4000)).decode()
LINES = textwrap.wrap(DATA, 76)


def marker(data):
    return f"[{len(data)}-characters-removed]"


@pytest.mark.parametrize(
    "page",
    [
        '<img src="data:image/png;base64,@" alt="Chart">',
        "<IMG SRC='DATA:IMAGE/PNG;BASE64,@'>",
        "<img src=data:image/png;base64,@ alt=Chart>",
        '<img srcset="data:image/webp;base64,@ 2x, big.png 3x">',
        '<img srcset="data:image/webp;base64,@ 2x">',
        '<img src=data:image/png;base64,@ alt="Chart">',
        "<style>@font-face{src:url(data:font/woff2;charset=utf-8;base64,@)}</style>",
        '<div style="background:url(&quot;data:;base64,@&quot;)">Hello</div>',
        '<script>const a = "data:image\\/png;base64,@";</script>',
        "<p>Paste data:image/png;base64,@\nand then go on.</p>",
    ],
)
@pytest.mark.parametrize(
    "data",
    [
        DATA,
        "\n".join(LINES),
        "\r\n    ".join(LINES),
        "&#10;".join(LINES),
        "\\n".join(LINES).replace("/", "\\/"),
        quote("\n".join(LINES), safe=""),
        DATA.replace("+", "&#x2B;").replace("=", "&#61;"),
        DATA.replace("+", "-").replace("/", "_").rstrip("="),
    ],
    ids=range(8),
)
def test_only_the_base64_changes(page, data):
    before, _, after = page.rpartition("@")
    text, notes = read_text(f"{before}{data}{after}".encode())
    assert text == f"{before}{marker(data)}{after}"
    assert f"1 place ({len(data)} characters)" in notes[0]


@pytest.mark.parametrize(
    "text",
    [
        '<html><img src="data:image/gif;base64,R0lGODlhAQABAAAAACw="></html>\r\n',
        "<p>Write <code>data:image/png;base64,</code> and then the data.</p>",
        f'<script>const gene = "{"GATTACA" * 400}";</script>',
        f'ICON = "data:image/png;base64,{DATA[:800]}"\n',
        f'KEY = "{DATA}"\n',
    ],
    ids=range(5),
)
def test_text_with_no_large_embedded_file_is_unchanged(text):
    assert read_text(text.encode()) == (text, ())


@pytest.mark.parametrize(
    "text",
    [
        "# Notes\n\n![chart][1]\n\n[1]: <data:image/png;base64,@>\n",
        '<svg><image href="data:image/png;base64,@"/></svg>',
        '{"cells": [{"outputs": [{"data": {"image/png": "@"}}]}]}',
        '<script>load(atob("@"))</script>',
    ],
)
def test_other_embedded_files_are_taken_out_with_a_note(text):
    stripped, notes = read_text(text.replace("@", DATA).encode())
    assert stripped == text.replace("@", marker(DATA))
    assert len(notes) == 1


def test_base64_with_many_dashes_is_taken_out_up_to_the_end_of_its_comment():
    data = "A" + "-" * 500_000 + "A"
    text, _ = read_text(f"<p><!--data:;base64,{data}-->".encode())
    assert text == f"<p><!--data:;base64,{marker(data)}-->"


def test_the_limit_on_text_counts_what_is_left(tmp_path):
    (page := tmp_path / "page").write_text(f'<p>Hello<img src="data:image/png;base64,{DATA}">')
    assert analyse_text(hash_file(page), 1000, tmp_path / "out").span[1] < 100
    with pytest.raises(MediaLimitError, match="max_text_bytes"):
        analyse_text(hash_file(page), 100, tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<!DOCTYPE html>\n<title>A</title>", True),
        ("\ufeff<!-- saved from url=(0014)about:internet -->\r\n<HTML>", True),
        ('<?xml version="1.0"?>\n<!DOCTYPE html PUBLIC "x">\n<html>', True),
        ("<meta charset=utf-8><h1>Hello</h1>", True),
        ('<table class="a"><tr><td>1</td></tr></table>', True),
        ("<div><my-card><my-icon></my-icon>Hello</my-card></div>", True),
        ("export const A = () => <div><p>Hello</p></div>;", False),
        ('PAGE = """<html><body></body></html>"""', False),
        ('<p align="center"><img src="logo.png"></p>\n\n# Tool\n\nIt works.', False),
        ("<template><div>{{ a }}</div></template>", False),
        ("<?php echo 1; ?><html>", False),
        ("<?xml version='1.0'?><table><row><id>1</id></row></table>", False),
        ("<!-- <html> -->\n<project><name>A</name></project>", False),
    ],
)
def test_a_page_is_told_from_other_text_with_tags(text, expected):
    assert is_html(text) == expected


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><h2>A <i>b</i></h2><p>c\n  d<p>e", "Title: T\n\n## A b\n\nc d\n\ne"),
        ("<style>p{}</style><p>a<script>x('</p>')</script>b<!-- c -->", "ab"),
        ("<ol start=3><li>a<ul><li><p>b</p></ul><li>c</ol>d", "3. a\n  - b\n4. c\n\nd"),
        ("<pre>if a:\n    <b>b</b> &lt; 1</pre>", "```\nif a:\n    b < 1\n```"),
        ("<blockquote>a<br>b</blockquote>c", "> a\n> b\n\nc"),
        ("<img alt='A cat' src=c.png><img src=d.png>", "[Image: A cat]"),
        ("<a href=https://a.example/x>A</a><a href=#top>B</a>", "A (https://a.example/x) B"),
        ("<a href=https://a.example/>a.example</a>", "a.example"),
        (f"<a href=https://a.example/{'x' * 400}>A</a>", "A (https://a.example/…)"),
        ("<del>5</del> 10<sup>3</sup>", "~~5~~ 10^3"),
        ("<input value=Ann><input type=hidden value=x><input type=radio checked>", "[Ann] [x]"),
        ("<iframe srcdoc='&lt;p&gt;a'></iframe>", "a"),
        ("<![if !supportLists]>a<![endif]><![odd]> <!-->b <!-- c --!>d", "a b d"),
        ("<body>a</body></html>b &amp", "a\nb &"),
        ("<title>App</title><noscript>Turn scripts on.</noscript><div id=root></div>", ""),
        (
            "<table><caption>C</caption><tr><th>A<th>B<tr><td>007<td><p>x|y<p>z</table>",
            "C\n| A | B |\n|---|---|\n| 007 | x\\|y z |",
        ),
        (
            "<table><tr><td rowspan=2>a<td colspan=2>b<td>c<tr><td>d<td>e<td>f</table>",
            "| a | b |  | c |\n|---|---|---|---|\n|  | d | e | f |",
        ),
        (
            "<table><tr><td><h1>a</h1><td><table><tr><th>b<th>c</table><tr><td>d</table>",
            "# a\n\n| b | c |\n|---|---|\n\nd",
        ),
    ],
    ids=range(18),
)
def test_readable_text(html, text):
    assert readable_text(html) == text


@pytest.mark.parametrize("tags", ["<div>", "<ul><li>", "<table><tr><td>", "<blockquote><b>"])
def test_deep_nesting_loses_no_word_and_adds_little(tags):
    text = readable_text(f"{tags}word" * 10_000)
    assert text.count("word") == 10_000
    assert len(text) < 300_000


def test_spans_cannot_make_a_small_table_huge():
    assert len(readable_text("<table>" + "<tr><td rowspan=999 colspan=999999>a<td>b" * 500)) < 2e5


NAMES = [
    "a",
    "b",
    "blockquote",
    "br",
    "caption",
    "div",
    "h1",
    "li",
    "ol",
    "p",
    "pre",
    "sup",
    "svg",
    "table",
    "td",
    "th",
    "tr",
    "ul",
]
TAGS = st.sampled_from([f"<{slash}{name}>" for name in NAMES for slash in ("", "/")])


@seed(7)
@given(st.lists(st.one_of(TAGS, st.sampled_from(["<table><tr><th>", "<td colspan=2>"]))))
def test_any_tags_keep_every_word_once(tags):
    text = readable_text("".join(f"{tag} w{number} " for number, tag in enumerate(tags)))
    assert sorted(map(int, re.findall(r"w(\d+)", text))) == list(range(len(tags)))


def test_a_page_goes_as_source_where_it_fits_and_else_as_readable_text(start):
    small, large = StandIn(model="small", max_model_len=8192), StandIn(model="large")
    gateway = start(small, large)
    rows = "".join(f'<div class="row wide" data-id="{n}">Café</div>\r\n' for n in range(900))
    page = f'<html>{rows}<img alt="Chart" src="data:image/png;base64,@">'
    message = user(file(page.replace("@", DATA).encode(), "page.html", "text/html"))

    assert "base64 was taken out" in gateway.chat(message, model="large").notes
    assert (
        page.replace("@", marker(DATA)) in large.requests[-1]["messages"][0]["content"][0]["text"]
    )
    assert "its readable text was sent" in gateway.chat(message, model="small").notes
    sent = small.requests[-1]["messages"][0]["content"][0]["text"]
    assert "Café\n" * 900 + "[Image: Chart]" in sent
