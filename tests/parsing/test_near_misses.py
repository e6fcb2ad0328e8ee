"""Tool calls that are slightly wrong are repaired where there is one reading, and only there."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reading import NO_THINKING, pieces, read, reader_for

KINDS = {"title": "string", "body": "string", "limit": "integer", "edits": "array"}
SCHEMA = {"properties": {k: {"type": kind} for k, kind in KINDS.items()}, "required": ["body"]}
FIELDS = NO_THINKING | {"tools": [{"function": {"name": "save", "parameters": SCHEMA}}]}
VALUES = {"title": "errands", "body": "buy rope", "limit": 3}


def call(**values):
    tags = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function=save>\n{''.join(tags)}</function>\n</tool_call>"


CALL = call(**VALUES)


def parse(text, reason="stop"):
    """Return the reply and its repairs, having checked that chunking changes neither."""
    results = []
    for size in (len(text), 1, 7):
        parser = reader_for(FIELDS)
        got = read(parser, [{"content": fragment} for fragment in pieces(text, size)], reason)
        results.append(got | {"repairs": parser.repairs})
    assert results[1:] == results[:-1]
    return results[0]


def assert_repaired(text, *calls):
    got = parse(text)
    assert got["tool_calls"] == [{"name": "save", "arguments": values} for values in calls]
    assert got["content"] == ""
    assert "call_repaired" in got["repairs"]


def assert_text(text):
    got = parse(text)
    assert got["tool_calls"] == []
    assert got["content"] == text


def test_a_correct_call_counts_as_no_repair():
    assert parse(CALL)["repairs"] == {"call_parsed"}


SPELLINGS = [
    *('<{}="{}">', "<{}='{}'>", "<{}=`{}`>", "<{}=\u201c{}\u201d>", '<{}="{}>', "<{} = {} >"),
    *('<{} name="{}">', "<{} name = '{}' >", "<{} name={}>", '<{}=" {} ">', "< {}={}>", "<{} {}>"),
    *("<{}={}", "{}={}>", '<{}="{}"', '{}="{}">', '<{} name="{}"', '{} name="{}">', "{}={}"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("names", ["save", "title", "body", "limit", r"\w+"])
def test_an_opening_tag_is_read_in_any_spelling(spelling, names):
    text = re.sub(rf"<(\w+)=({names})>", lambda tag: spelling.format(*tag.groups()), CALL)
    assert_repaired(text, VALUES)


BRACKETS = [found.start() for found in re.finditer("[<>]", CALL)]


@pytest.mark.parametrize("at", BRACKETS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_one_bracket_may_be_lost(at, newline):
    text = (CALL[:at] + CALL[at + 1 :]).replace("\n", newline)
    assert_repaired(text + newline + text, VALUES, VALUES)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([None, 0, 1]), min_size=10, max_size=10).filter(any))
def test_every_tag_may_lose_a_bracket_at_once(losses):
    lost = {BRACKETS[2 * tag + side] for tag, side in enumerate(losses) if side is not None}
    assert_repaired("".join(char for at, char in enumerate(CALL) if at not in lost), VALUES)


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("<parameter={}=a b</parameter>", "a b"),
        ("<parameter={}=a b\n</parameter>", "a b"),
        ("<parameter={}=a b></parameter>", "a b"),
        ("<parameter={}=a b>\n</parameter>", "a b"),
        ("<parameter={}=a b>", "a b"),
        ('<parameter={}="a b">\n</parameter>', "a b"),
        ('<parameter="{}"=a=b</parameter>', "a=b"),
        ('<parameter name="{}" value="a b"></parameter>', "a b"),
        ("<parameter={}: a b</parameter>", "a b"),
        ("<parameter={} a b</parameter>", "a b"),
        ('<parameter={} "a b"</parameter>', "a b"),
        ("<parameter={}=one\n two\n</parameter>", "one\n two"),
        ("<parameter={}=\none\n</parameter>", "one"),
        ("<parameter={}=>\none\n</parameter>", "one"),
        ("<parameter={}=a > b -> <i>c</i></parameter>", "a > b -> <i>c</i>"),
        ("<parameter={}\n<p>a</p>\n</parameter>", "<p>a</p>"),
        ("<parameter={}=" + "long " * 99 + "</parameter>", "long " * 99),
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.parametrize("key", ["title", "body"])
def test_a_value_inside_its_tag_is_read(tag, value, key):
    text = call(title="x", body="x").replace(f"<parameter={key}>\nx\n</parameter>", tag.format(key))
    assert_repaired(text, {"title": "x", "body": "x", key: value})


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call><function name="save"><parameter name="title">errands</parameter>'
        '<parameter name="body">buy rope</parameter><parameter name="limit">3</parameter>'
        "</function></tool_call>",
        "<tool_call>\n<function='save'\n<parameter=title=errands>\n<parameter=body=buy rope>\n"
        "<parameter=limit=3>\n</function>\n</tool_call>",
        CALL.replace("</parameter>\n<parameter=body>", '<parameter="body">'),
        CALL.replace("save>\n", "save"),
        CALL.replace("<tool_call>\n<function=save>", '<function="save">'),
        CALL.replace("<tool_call>\n<", ""),
        CALL.removesuffix(">\n</tool_call>"),
        CALL.replace("</function>\n", ""),
    ],
)
def test_faults_are_repaired_together(text):
    assert_repaired(text, VALUES)


@pytest.mark.parametrize("end", ["</function>", "\n</function\n</tool_call>", ">\n</function"])
def test_a_call_with_no_parameters_is_repaired(end):
    assert_repaired(f"<tool_call>\n<function=save{end}", {})


def test_a_repaired_call_may_end_the_reasoning():
    deltas = [{"content": "Save it.\n" + CALL.replace("=save>", '="save"')}]
    got = read(reader_for({"tools": FIELDS["tools"]}), deltas)
    assert got["tool_calls"] == [{"name": "save", "arguments": VALUES}]


@pytest.mark.parametrize(
    "body",
    [
        '<parameter name="title">a</parameter>\n<parameter name="limit">5</parameter>',
        '1</parameter>\n<parameter name="other">2',
        '1</parameter>\n<parameter name="title">2',
        '<parameter name="limit" value="5"/>\n<parameter name="limit"/>',
        "As in\n<parameter=limit=5</parameter>\nand\n<parameter=limit\n5",
        "f(\nparameter=limit\n)\n/parameter>\n</function-list>",
    ],
)
def test_tags_that_a_value_quotes_stay_in_it(body):
    got = parse(call(body=body, title="a"))
    assert got["tool_calls"] == [{"name": "save", "arguments": {"body": body, "title": "a"}}]


@pytest.mark.parametrize(
    "text",
    [
        CALL.replace("=save>", "=other"),
        CALL.replace("=save>", ' name="other">'),
        CALL.replace("=title>", "=colour"),
        CALL.replace("=title>\n", "=title"),
        CALL.replace("=title>", "=body"),
        "```\n" + CALL.replace("=save>", '="save"') + "\n```",
        "```\n" + CALL.replace("<", "") + "\n```",
        'Write `<function name="save">` first.',
        'It starts with <function name="save">',
        '<function name="save">\n<parameter name="body" type="string"/>\n</function>\nThat is it.',
        'XML:\n<function name="save">\n<parameter name="body">a</parameter>\n</function>\nDone.',
        '<function name="save">\n</function>',
        "function=save\nparameter=body\ntool_call> f",
        "The <tool_call> function",
    ],
)
def test_what_has_no_single_reading_or_is_quoted_stays_text(text):
    assert_text(text)


@pytest.mark.parametrize("key", ["title=other", "title text", '"body"'])
def test_a_tag_with_two_readings_keeps_the_name_that_was_written(key):
    values = {key: "a", "body": "b"}
    assert parse(call(**values))["tool_calls"] == [{"name": "save", "arguments": values}]


def test_a_name_is_never_changed_to_another_tools():
    assert parse(CALL.replace("=save", '="saved"'))["tool_calls"][0]["name"] == '"saved"'


def test_a_wrong_call_that_was_cut_off_is_never_completed():
    text = CALL.replace("=title>", "=title").replace("=limit>\n", "=limit=")
    for length in range(len("<tool_call>"), text.index("</function>") + len("</function>")):
        got = read(reader_for(FIELDS), [{"content": text[:length]}], "length")
        assert got["tool_calls"] == []


def json_call(body):
    return f'<tool_call>\n{{"name": "save", "arguments": {{"body": "{body}"}}}}\n</tool_call>'


def from_the_server(name, arguments):
    fragment = {"index": 0, "function": {"name": name, "arguments": arguments}}
    return read(reader_for(FIELDS, parser=True), [{"tool_calls": [fragment]}])["tool_calls"]


UNCHANGED = [
    *(r"match \d+\.\s only", r"\bword\b \w", r"\frac{1}{2} \alpha", r"\user \u12", r"it\'s"),
    *(r"C:\Users\new\table.txt", r"C:\Program Files\nodejs", r"..\tests\data", r"src\new\main.c"),
    *(r"\\server\share\new", r"copy C:\Users\tom to D:\temp", "C:\\Users\\", "a\tb\n\\d"),
    r"run (C:\Program Files (x86)\tools\new.exe) now",
]
MIXED = {
    r"\d+\n\t\"a\" \\ \u00e9": '\\d+\n\t"a" \\ é',
    r"Files:\nC:\Users\tom": "Files:\nC:\\Users\\tom",
    r"C:\\Users\me": r"C:\Users\me",
    r"re.sub(\d)\nos.exit": "re.sub(\\d)\nos.exit",
}


@pytest.mark.parametrize(
    ("written", "meant"), [*((text, text) for text in UNCHANGED), *MIXED.items()]
)
def test_a_lone_backslash_is_kept(written, meant):
    assert_repaired(json_call(written), {"body": meant})
    assert_repaired(call(edits=f'[{{"old": "{written}"}}]'), {"edits": [{"old": meant}]})
    (parsed,) = from_the_server("save", f'{{"body": "{written}"}}')
    assert parsed["arguments"] == {"body": meant}


def test_a_path_beside_one_with_a_lone_backslash_is_a_path_too():
    assert_repaired(call(edits=r'["C:\Users", "C:\temp"]'), {"edits": [r"C:\Users", r"C:\temp"]})


@pytest.mark.parametrize("written", [r"cd C:\work\next", r"C:\work is full\nsorry"])
def test_a_backslash_with_two_readings_is_not_repaired(written):
    assert_text(json_call(written))


@given(st.text('\\"ntbuC:d \n'))
def test_valid_json_is_never_changed(body):
    (parsed,) = parse(json_call(json.dumps(body)[1:-1]))["tool_calls"]
    assert parsed["arguments"] == {"body": body}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('[{"old": "a\nb\tc"}]', [{"old": "a\nb\tc"}]),
        ("[{'old': 'a\nb', 'all': True}]", [{"old": "a\nb", "all": True}]),
        (r"['C:\data\apps', 'it\'s \d']", [r"C:\data\apps", r"it's \d"]),
    ],
)
def test_a_nested_value_with_raw_characters_gets_its_type(written, meant):
    assert_repaired(call(edits=written), {"edits": meant})
    (parsed,) = from_the_server("save", json.dumps({"edits": written}))
    assert parsed["arguments"] == {"edits": meant}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ('"save"', {"'title'": "errands", "`limit` ": "3"}),
        (" save\n", {"title=errands</parameter": "", "limit\n3\n</parameter": ""}),
        ("save", {"title=errands": "", "limit": "3\n</parameter"}),
        ("save", {"title": "errands\n/parameter>", "limit": 3}),
    ],
)
def test_what_the_servers_parser_misread_is_repaired(name, arguments):
    assert from_the_server(name, json.dumps(arguments)) == [
        {"name": "save", "arguments": {"title": "errands", "limit": 3}}
    ]


def test_a_key_is_not_repaired_over_another():
    arguments = {'"title"': "a", "title": "b", '"other"': "c"}
    assert from_the_server("save", json.dumps(arguments))[0]["arguments"] == arguments


def test_a_string_that_was_cut_after_an_escaped_quote_is_not_closed():
    arguments = '{"title": "", "limit": 1, "edits": [], "body": "say \\"'
    assert from_the_server("save", arguments) == []
