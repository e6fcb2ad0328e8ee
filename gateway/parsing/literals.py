"""Parse the JSON and Python literals that a model writes, and repair the strings in them.

Models put raw line breaks in strings, and backslashes that start no escape, as in `\\d+` or
`C:\\Users`. A literal that is valid as it stands is never changed.
"""

import ast
import json
import math
import re
import warnings
from typing import Any

MAX_LITERAL_CHARS = 65_536  # Python's parser needs far more memory than the text it reads

_NAME = r"[\w.$~%()*@&+-]"  # a character of a file's name
_DRIVE = r"[A-Za-z]:\\"
# A folder's last backslash seems to escape the quote after it.
_FOLDER = rf'"{_DRIVE}(?:(?:{_NAME}| )++\\)*+"(?=\s*+[,}}\]])'
_STRING = re.compile(
    rf"""{_FOLDER}|(?P<quote>["'])(?:[^"'\\]++|\\.|(?!(?P=quote))["'])*+(?:["']|(?P<cut>))""",
    re.DOTALL,
)
_CONTROLS = {code: f"\\u{code:04x}" for code in range(32)}
_BACKSLASH = re.compile(r"""\\(?:(?P<escape>["\\/bfnrt]|u[0-9a-fA-F]{4})|(?P<quote>'))?""")
_SHARE = r"\\\\[\w.-]{2,}\\(?!\\)"
_PATH_ALONE = re.compile(rf"(?:(?P<drive>{_DRIVE})|{_SHARE}|\.\.?\\)(?:{_NAME}|[ \\])*+")
# Among other words, a path goes on past a space only as in `Program Files (x86)`.
_PATH_IN_TEXT = re.compile(
    rf"(?:(?<!\w)|(?<=\\[nt]))(?P<drive>{_DRIVE})"
    rf"(?:{_NAME}|\\(?![\"'])|(?: [A-Z(]{_NAME}*+){{1,3}}(?=\\))*+"
    r"|(?<![\w.\\-])[\w.\\-]++(?!:\\)"
)
_EXTENSION = re.compile(r"\w\.[A-Za-z]\w{0,4}\Z")
_LINE_OR_NAME = re.compile(r"\\n[^\\.]*\Z")
_PROSE = re.compile(r" [a-z]")


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# NaN and the like stay words, since JSON has no such number.
_LENIENT = json.JSONDecoder(strict=False, parse_constant=str, parse_float=_finite)


def parse_json(text: str) -> Any:
    """Parse JSON, in which strings may hold raw line breaks. Return None if it is not JSON."""
    try:
        return _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return None


def leading_object(text: str) -> dict[str, Any] | None:
    """Return the JSON object that the text starts with, whatever follows it."""
    try:
        value, _ = _LENIENT.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def parse_literal(text: str) -> tuple[Any, bool]:
    """Parse JSON, or the Python spelling that templates teach the model. Else keep the text.

    Also returns whether its strings had to be repaired.
    """
    # Repaired JSON comes before Python, which would read the \a of C:\apps as a bell.
    for parse, repair in (
        (json.loads, False),
        (json.loads, True),
        (_python_literal, False),
        (_python_literal, True),
    ):
        try:
            value = parse(repair_strings(text) if repair else text)
            return json.loads(json.dumps(value, allow_nan=False)), repair
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text, False


def _python_literal(text: str) -> Any:
    if len(text) > MAX_LITERAL_CHARS:
        raise ValueError("too long")
    with warnings.catch_warnings(action="error"):  # Python only warns of a lone backslash
        return ast.literal_eval(text)


def repair_strings(text: str) -> str:
    """Escape the control characters and lone backslashes in a literal's strings.

    A string with two readings keeps its backslashes, so that the literal stays invalid.
    """
    return _STRING.sub(_repair_string, text)


def _repair_string(string: re.Match[str]) -> str:
    if string["cut"] is not None:
        return string[0]
    quote, body = string[0][0], string[0][1:-1]
    lone = _has_lone_backslash(body, quote)
    path = _PATH_ALONE.fullmatch(body)
    if path and (lone or (path["drive"] and body[3:4] != "n")):
        if not (_LINE_OR_NAME.search(body) and _PROSE.search(body)):
            share = "\\\\" if body.startswith("\\\\") else ""
            body = share + _double(body, quote, escapes="\\")
    elif lone:
        body = _repair_text(body, quote)
    return quote + body.translate(_CONTROLS) + quote


def _repair_text(body: str, quote: str) -> str:
    r"""Double each backslash that is meant as one, in a string that has a lone backslash.

    The model was not escaping them here, so `\b` and `\f` are not the control characters that no
    one writes, and nothing in a Windows path is an escape. Elsewhere `\n` and `\t` still are.
    """
    out, at = [], 0
    for found in _PATH_IN_TEXT.finditer(body):
        path = found[0]
        if found["drive"] or (_EXTENSION.search(path) and _has_lone_backslash(path, quote)):
            if _LINE_OR_NAME.search(path):
                return body  # `cd C:\work\next` may be one line or two
            out += [_double(body[at : found.start()], quote), _double(path, quote, escapes="\\")]
            at = found.end()
    return "".join(out) + _double(body[at:], quote)


def _has_lone_backslash(text: str, quote: str) -> bool:
    return any(
        not (found["escape"] or found["quote"] == quote) for found in _BACKSLASH.finditer(text)
    )


def _double(text: str, quote: str, *, escapes: str = '"\\/nrtu') -> str:
    """Double each backslash but those that start one of `escapes`, or escape the quote."""

    def repair(found: re.Match[str]) -> str:
        kept = found["escape"][0] in escapes if found["escape"] else found["quote"] == quote
        return found[0] if kept else "\\" + found[0]

    return _BACKSLASH.sub(repair, text)
