"""Write a spreadsheet's number as its format code shows it, but a date or time in ISO 8601.

A date's own format would be ambiguous, as 01/02/24 is. What a code does not settle, such as a
fraction, is written as a plain number. The decimals that a code hides are written too, so that
4.375% is not read as 4%.
"""

import math
import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache, partial
from typing import NamedTuple

Formatter = Callable[[str], str]  # takes a number as the file stores it

MIN_DECIMALS = 6  # of the stored value; all 15 digits of each quotient would fill the context
APPROXIMATELY = "≈"  # marks a number that has more

_BUILT_IN = {
    **dict(enumerate(("0", "0.00", "#,##0", "#,##0.00"), 1)),
    **dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0"),  # a currency here is the reader's own
    **dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00"),
    **dict.fromkeys((14, 15, 16, 17, *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd"),
    **dict.fromkeys((18, 20, 32, 34), "h:mm"),
    **dict.fromkeys((19, 21, 33, 35, 45), "h:mm:ss"),
    9: "0%",
    10: "0.00%",
    22: "yyyy-mm-dd h:mm",
    46: "[h]:mm:ss",
    47: "mm:ss.0",
}
_MAX_CODE_CHARS = 255
_TOKEN = re.compile(r'"[^"]*"?|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|.', re.I | re.S)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)\]")
_THOUSANDS = re.compile(r"\B(?=(?:\d{3})+$)")
_DIGITS = ("0", "#", "?")
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)
_NOISE = Decimal("1e-10")  # binary arithmetic leaves this much of 1234.56 - 1234.5 - 0.06
_DAY_MS = 86_400_000
_TIMESTAMP_DAYS = 10_000  # under a format with only a time, a larger value is still a date


class _Section(NamedTuple):
    """The part of a code that is for some numbers, such as the negative ones."""

    write: Callable[[str], str]
    condition: tuple[str, float] | None
    signed: bool  # it writes a negative number's sign itself


def general(stored: str) -> str:
    """Return a number with the 15 digits that a spreadsheet keeps, and a whole one in full."""
    if stored.isdigit():
        return stored
    value = float(stored)
    text = f"{value + 0:.15g}"
    if "e" not in text or not 1e-10 < abs(value) < 1e21:
        return text
    return f"{Decimal(stored).to_integral() if abs(value) > 1 else Decimal(text):f}"


_PLAIN = _Section(general, None, signed=True)


def built_in_code(number: int) -> str:
    return _BUILT_IN.get(number, "General")


@lru_cache(maxsize=1024)
def formatter(code: str, *, since_1904: bool = False) -> Formatter:
    """Return the function that writes numbers in this format."""
    if code.lower() in ("", "general", "@") or len(code) > _MAX_CODE_CHARS:
        return general
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    return partial(_write, [_section(tokens, since_1904) for tokens in parts[:3]])


def with_value(shown: str, stored: str, *, percent: bool) -> str:
    """Return a number as a program has shown it, followed by its value if that hides digits."""
    digits = _significant(shown)
    if _significant(general(stored)) in digits:
        return shown
    value = formatter("0%" if percent else "0")(stored)
    if APPROXIMATELY in value:
        return f"{shown} ({value})"
    return shown if _significant(value) in digits else f"{shown} (={value})"


def _significant(number: str) -> str:
    return "".join(filter(str.isdigit, number)).strip("0")


def clock(milliseconds: int, *, seconds: bool = True) -> str:
    """Return a time of day or a duration. Seconds are left out only if they are zero."""
    minutes, rest = divmod(abs(milliseconds), 60_000)
    text = f"{'-' * (milliseconds < 0)}{minutes // 60:02}:{minutes % 60:02}"
    if seconds or rest:
        text += f":{rest // 1000:02}" + f".{rest % 1000:03}".rstrip("0").rstrip(".")
    return text


def _write(sections: list[_Section], stored: str) -> str:
    value = float(stored)
    if not math.isfinite(value):
        return stored
    section = sections[0]
    if section.condition:
        section = next((each for each in sections if _holds(each.condition, value)), _PLAIN)
    elif value < 0 and len(sections) > 1:
        section = sections[1]
    if value >= 0 or section.signed:
        return section.write(stored)
    text = section.write(stored.strip().lstrip("-"))
    # Red alone would not show in text.
    shows_sign = section is not sections[0] and any(sign in text for sign in "-(\u2212")
    unmarked = text.removeprefix(APPROXIMATELY)
    return text if shows_sign else f"{text.removesuffix(unmarked)}-{unmarked}"


def _holds(condition: tuple[str, float] | None, value: float) -> bool:
    return condition is None or bool(_COMPARISONS[condition[0]](value, condition[1]))


def _section(tokens: list[str], since_1904: bool) -> _Section:
    found = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    condition = (found[1], float(found[2])) if found else None
    codes = {token.lower() for token in tokens}
    elapsed = any(map(_ELAPSED.fullmatch, codes))
    if elapsed or (codes & set("ymdhs") and not codes & {"#", "?", "general"}):
        has_time = elapsed or bool(codes & set("hs"))
        has_date = not elapsed and bool(codes & set("yd") or not has_time)
        shown = _Moment(has_date, has_time, "s" in codes, "." in codes and "0" in codes)
        return _Section(partial(_date, shown, since_1904), condition, signed=True)
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places or codes & {"e+", "e-"} or ("/" in codes and "?" in codes):
        if "general" not in codes:
            return _Section(general, condition, signed=True)
        at = [token.lower() for token in tokens].index("general")
        before, after = _literal(tokens[:at]), _literal(tokens[at + 1 :])
        return _Section(lambda stored: f"{before}{general(stored)}{after}", condition, signed=False)
    return _Section(_Digits(tokens, places[0], places[-1]).write, condition, signed=False)


class _Moment(NamedTuple):
    """What a date format shows."""

    date: bool
    time: bool
    seconds: bool
    fractions: bool


def _date(shown: _Moment, since_1904: bool, stored: str) -> str:
    days = float(stored)
    if abs(days) > 2_900_000 or (shown.date and days < 0):
        return general(stored)
    milliseconds = round(days * _DAY_MS) if shown.fractions else round(days * 86_400) * 1000
    if (not shown.date and days < _TIMESTAMP_DAYS) or (days < 1 and not since_1904):
        return clock(milliseconds, seconds=shown.seconds) if shown.time else general(stored)
    whole, rest = divmod(milliseconds, _DAY_MS)
    # Excel counts a 29 February 1900, which never was.
    epoch = datetime(1904, 1, 1) if since_1904 else datetime(1899, 12, 30 + (whole < 60))
    date = (epoch + timedelta(whole)).date().isoformat()
    return f"{date} {clock(rest, seconds=shown.seconds)}" if shown.time or rest else date


class _Digits:
    """A section with places for digits, such as `$#,##0.00` or `000-0000`."""

    def __init__(self, tokens: list[str], first: int, last: int) -> None:
        first -= tokens[first - 1 : first] == ["."]
        body, after = tokens[first : last + 1], tokens[last + 1 :]
        thousands = 0  # each comma after the digits divides by 1,000
        while after[thousands : thousands + 1] == [","]:
            thousands += 1
        point = body.index(".") if "." in body else len(body)
        whole, fraction = body[:point], [token for token in body[point:] if token in _DIGITS]
        self._before, self._after = _literal(tokens[:first]), _literal(after[thousands:])
        while whole[-1:] == [","]:
            whole, thousands = whole[:-1], thousands + 1
        self._shift = 2 * tokens.count("%") - 3 * thousands
        self._step = Decimal(1).scaleb(-max(len(fraction), MIN_DECIMALS - self._shift))
        self._decimals, self._width = fraction.count("0"), whole.count("0")
        self._grouped = "," in whole
        pattern = [None if token in _DIGITS else _literal([token]) for token in whole]
        self._pattern = pattern if any(pattern) else []

    def write(self, stored: str) -> str:
        value = Decimal(general(stored)).scaleb(self._shift, _ROUNDING)
        rounded = value.quantize(self._step, context=_ROUNDING)
        mark = APPROXIMATELY * (abs(rounded - value).scaleb(-self._shift) > _NOISE)
        whole, _, fraction = f"{rounded:f}".partition(".")
        whole = whole.zfill(self._width)
        if self._grouped:
            whole = _THOUSANDS.sub(",", whole)
        elif self._pattern:
            whole = self._spread(whole)
        fraction = fraction.rstrip("0").ljust(self._decimals, "0")
        return mark + f"{self._before}{whole}{'.' * bool(fraction)}{fraction}{self._after}".strip()

    def _spread(self, digits: str) -> str:
        """Fill the places from the right, around literals such as a phone number's dashes."""
        text = ""
        for literal in reversed(self._pattern):
            text = (digits[-1:] if literal is None else literal) + text
            digits = digits[:-1] if literal is None else digits
        return digits + text


def _literal(tokens: list[str]) -> str:
    """Return the text that these tokens show, without colours and padding."""
    texts = []
    for token in tokens:
        if token.startswith("[$"):  # a currency and its locale
            texts.append(token[2:-1].partition("-")[0])
        elif token[0] in '"\\':
            texts.append(token[1:].removesuffix('"') if token[0] == '"' else token[1:])
        elif token[0] not in "[_*@":
            texts.append(token)
    return "".join(texts)
