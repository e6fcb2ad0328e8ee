"""Read the names and values of a complete call, including tags that are slightly wrong.

A model may quote a name, write it as an attribute, lose a bracket, or put the value inside the tag.
The offered names decide what was meant. A tag that is right as it stands is never read otherwise,
and one with two readings is not repaired.
"""

import re
from collections.abc import Container
from typing import Any, NamedTuple

from gateway.parsing.arguments import Schema, declared_parameters

GAP = r"[ \t]{0,4}"
OPEN_PARAMETER = rf"(?:<{GAP}parameter(?=[ \t=:>])|parameter(?=(?: name)?{GAP}=))"
_MAX_NAME_CHARS, _MAX_TAG_CHARS = 128, 200
_EXACT = "<parameter="
_QUOTES = "\"'`\\\u2018\u2019\u201c\u201d"
_QUOTED = rf"[{re.escape(_QUOTES)}]{{0,4}}"


def closing_tag(word: str, *, last: bool = False) -> str:
    """Return a pattern for `</word>`, which may lack one bracket. With `last`, it ends the text."""
    no_bracket = r"(?=[\r\n</]|[ \t]{1,4}[^ \t>]" + (r"|\s*\Z)" if last else ")")
    return rf"(?:<{GAP}/{GAP}{word}(?:{GAP}>|{no_bracket})|/{word}>)"


_BEFORE_TOOL = re.compile(rf"\A(?:[ \t=]{{1,4}}name{GAP}=|{GAP}[=:]?)")
# After `=`, "name" is the parameter's own name.
_OPENING = re.compile(rf"{OPEN_PARAMETER}(?:[ \t]{{1,4}}name{GAP}=|{GAP}[=:>]?){GAP}{_QUOTED}{GAP}")
_AFTER_NAME = re.compile(
    rf"{GAP}{_QUOTED}{GAP}"
    rf"(?:(?P<end>=?>|(?=\r?\n|\r?\Z))|(?P<joined>(?:(?<= )value{GAP})?=|:){GAP}|(?<=[ \t]))"
)
_NAME_END = re.compile(rf"[\s>=:{re.escape(_QUOTES)}]|\Z")
_ANY_NAME = re.compile(rf"((?:[^<>\n]|<[^<>\n]{{1,64}}>){{1,{_MAX_NAME_CHARS}}}+)>")
_PLAIN_NAME = re.compile(r"[\w.-]+")
# Only the last of these can close the tag: the others are markup, an arrow or a comparison.
_BRACKET = re.compile(r"<[^<>\n]*+>|[ =-]>|(>)")
_QUOTED_VALUE = re.compile(r"""(["'])((?:(?!\1).)*+)\1(?: ?/)?""", re.DOTALL)
_TAG = re.compile(rf"(?P<close>\n?{closing_tag('parameter')})|{OPEN_PARAMETER}")
_LEFT_OVER = re.compile(r"(?:\n?</parameter|\n/parameter>)\Z")


class Parameter(NamedTuple):
    name: str
    value: str


def tool_in_tag(tag: str, offered: Container[str]) -> str | None:
    """Return the offered tool that the text after `<function` names."""
    return offered_name(_BEFORE_TOOL.sub("", tag, count=1), offered)


def offered_name(written: str, offered: Container[str]) -> str | None:
    """Return the offered name that `written` is, apart from quotes and spaces around it."""
    spellings = written, written.strip(), _unquoted(written)
    return next((name for name in spellings if name in offered), None)


def read_parameters(texts: list[str], schema: Schema) -> tuple[dict[str, Any], bool] | None:
    """Return a call's values, and whether a tag was repaired. None if one cannot be read.

    Each text runs from a parameter's opening tag to just before the closing tag that ended it.
    """
    declared = declared_parameters(schema)
    if any(text.count("parameter") > 1 for text in texts):
        given = {found[0] for text in texts if (found := _declared_name(text, declared))}
        required = listed if isinstance(listed := schema.get("required"), list) else []
        texts = [piece for text in texts for piece in _split(text, declared, required, given)]
    as_written = list(map(_as_written, texts))
    taken = {each.name for each in as_written if each and each.name in declared}
    values: dict[str, Any] = {}
    repaired = False
    for text, parameter in zip(texts, as_written, strict=True):
        meant = None if parameter and parameter.name in declared else _as_meant(text, declared)
        if meant and meant != parameter and meant.name not in taken:
            parameter, repaired = meant, True
        if parameter is None:
            return None
        values[parameter.name] = parameter.value
        taken.add(parameter.name)
    return values, repaired


def repair_keys(values: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Return JSON arguments under their declared names.

    A server's parser takes all up to the next `>` for a name, so a key may hold its own value.
    """
    declared = declared_parameters(schema)
    repaired: dict[str, Any] = {}
    for key, value in values.items():
        meant: tuple[str, Any] | None = None
        if name := offered_name(key, declared):
            meant = name, value
        elif value == "":
            tag, closed = _LEFT_OVER.subn("", _EXACT + key)
            meant = _as_declared(tag if closed else tag + ">", declared)
        free = meant and meant[0] not in values and meant[0] not in repaired
        repaired.update([meant if meant and free else (key, value)])
    return repaired


def without_closing_tags(values: dict[str, Any]) -> dict[str, Any]:
    """Remove a closing tag that a server's parser left in a value, as it lacked a bracket."""
    return {k: _LEFT_OVER.sub("", v) if isinstance(v, str) else v for k, v in values.items()}


def _split(text: str, declared: Container[str], required: list[Any], given: set[str]) -> list[str]:
    """Split off the parameters that a value ran on into, since their opening tags were wrong.

    A value may also quote such tags, as an XML file does. So a tag counts only outside any other,
    and for a name that the call has not given. Adds those names to `given`.
    """
    pieces, start, depth, close = [], 0, 1, None
    first = _as_written(text)
    # A model that wrote one tag wrongly is likely to have written the next one so too.
    first_is_wrong = not (first and first.name in declared)
    for tag in _TAG.finditer(text, len(_EXACT) - 1):
        if tag["close"]:
            depth, close = max(0, depth - 1), tag
            continue
        at, end = tag.start(), None
        found = _declared_name(text[at : at + _MAX_TAG_CHARS], declared) if depth <= 1 else None
        missing = found[0] if found and found[0] not in given else None
        if close and not depth and not text[close.end() : at].strip():
            # For an undeclared name, only the tag's form can show that it is not the value's XML.
            not_xml = text.startswith(_EXACT[1:], at) or not text.startswith(_EXACT)
            if missing or (not found and not_xml):
                end = close.start()
        elif missing and text[at - 1] == "\n":
            # With no closing tag before it, the value is correct as it stands unless more is amiss.
            amiss = missing in required or (first_is_wrong and text.startswith(_EXACT, at))
            end = at - 1 if amiss else None
        if end is None:
            depth = max(1, depth) + tag[0].startswith("<")
        else:
            pieces.append(text[start:end])
            given.add(missing or "")
            start, depth = at, 1
        close = None
    return [*pieces, text[start:]]


def _as_written(text: str) -> Parameter | None:
    """Return the parameter if its tag has the right form, whatever the name in it."""
    name = _ANY_NAME.match(text, len(_EXACT)) if text.startswith(_EXACT) else None
    return Parameter(name[1].strip(), _trimmed(text[name.end() :])) if name else None


def _as_meant(text: str, declared: Container[str]) -> Parameter | None:
    """Return the parameter that a wrong tag stands for. If undeclared, it needs its `>`."""
    if _declared_name(text, declared):
        return _as_declared(text, declared)
    opening = _OPENING.match(text)
    name = _ANY_NAME.match(text, opening.end()) if opening else None
    if name and _PLAIN_NAME.fullmatch(_unquoted(name[1])):
        return Parameter(_unquoted(name[1]), _trimmed(text[name.end() :]))
    return None


def _as_declared(text: str, declared: Container[str]) -> Parameter | None:
    if (found := _declared_name(text, declared)) is None:
        return None
    name, after = found
    rest = text[after.end() :]
    if after["end"] is not None:
        return Parameter(name, _trimmed(rest) if rest != "\r" else "")
    bracket = next((each for each in _BRACKET.finditer(rest) if each[1]), None)
    if not after["joined"] and (bracket or "\n" in rest):
        return None  # the space may be part of another name, or come before an attribute
    if bracket:
        if rest[bracket.end() :].strip():
            return None  # there is one value inside the tag, and another after it
        rest = rest[: bracket.start()]
    rest = _trimmed(rest).removesuffix("\r")
    quoted = _QUOTED_VALUE.fullmatch(rest)
    return Parameter(name, quoted[2] if quoted else rest)


def _declared_name(text: str, declared: Container[str]) -> tuple[str, re.Match[str]] | None:
    """Return the longest declared name that the text's first tag gives, and what follows it."""
    if (opening := _OPENING.match(text)) is None:
        return None
    at = opening.end()
    head = text[at : at + _MAX_NAME_CHARS + 1].partition("\n")[0]
    for end in reversed([found.start() for found in _NAME_END.finditer(head)]):
        if head[:end] in declared and (after := _AFTER_NAME.match(text, at + end)):
            return head[:end], after
    return None


def _unquoted(name: str) -> str:
    return name.strip().strip(_QUOTES).strip()


def _trimmed(value: str) -> str:
    """Remove the line break after the opening tag, which shows the kind that the markup uses."""
    return value[2:].removesuffix("\r") if value.startswith("\r\n") else value.removeprefix("\n")
