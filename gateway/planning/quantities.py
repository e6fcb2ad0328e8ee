"""Find the numbers in a text that could be times, such as 41:07, 41m07s or "ten minutes". No I/O.

This reads only how a number is written. `times` decides from its context whether it is a time.
Every repeat in these patterns is bounded, so the cost is linear in the text.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

Form = Literal[
    "clock",  # 41:07
    "primes",  # 41'07"
    "compound",  # 41 min 7 s
    "single",  # 41 minutes
    "bare",  # 41
]

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)
}
_VAGUE = {"half": 0.5, "quarter": 0.25, "couple": 2, "few": 5, "a": 1, "an": 1, "the": 1}
_UNIT_NAMES = {
    3600: "h hr hrs hour hours 小时 小時 時間 时 時",
    60: "m mn min mins minute minutes 分钟 分鐘 分",
    1: "s sec secs second seconds 秒",
    0.001: "ms millisecond milliseconds",
}
UNITS_S = {name: unit_s for unit_s, names in _UNIT_NAMES.items() for name in names.split()}
_PLAIN = str.maketrans("\u2018\u2019\u2032\u201c\u201d\u2010\u2212\u2236", "'''\"\"--:", "*`")

_SMALL_WORD, _TENS_WORD = (f"(?:{words.replace(' ', '|')})" for words in (_SMALL, _TENS))
_UNDER_100 = rf"(?:{_TENS_WORD}(?:[ -]{_SMALL_WORD}\b)?|{_SMALL_WORD})\b"
_WORDS = rf"(?:(?:a|{_SMALL_WORD}) hundred\b(?: (?:and )?{_UNDER_100})?|{_UNDER_100})"
_DIGITS = r"(?:[0-9]{1,3},[0-9]{3}|[0-9]{1,7})(?:\.[0-9]{1,6}|,[0-9]{1,2})?(?![0-9]|[.:/][0-9])"
_NUMBER = rf"(?:{_DIGITS}|{_WORDS})"
_ROUGH = (
    r"(?:(?:a )?(?:half|quarter|couple|few)(?: of)?(?: an?)?|an?(?! s)|the(?= hour mark))"
    r"(?=[ -][a-z]{3})"
)
_UNIT = "|".join(name + "(?![a-z])" * name.isascii() for name in sorted(UNITS_S, key=len)[::-1])
_HALF = r"[ -]and[ -]a[ -]half\b"
_AMOUNT = (
    rf"(?P<count>{_NUMBER}|{_ROUGH})(?P<half>{_HALF})?[ -]?(?P<unit>{_UNIT})(?P<more>{_HALF})?"
)
_QUANTITY = re.compile(
    # Not the rest of a word, a price, a path, an address, a version or an angle.
    r"(?<![a-z0-9_$€£¥+/°])(?<![0-9:]:)(?<![0-9]\.)(?:"
    r"(?P<clock>[0-9]{1,3}(?::[0-5][0-9]){1,2}(?:\.[0-9]{1,6}|(?<=:..:..),[0-9]{3})?)"
    rf"(?:(?: (?=[a-z]{{3}}|[hs]))?(?P<clock_unit>{_UNIT}))?"
    r"(?![a-z0-9%]|[.:/][0-9]|,000|:[a-f0-9]{2}\b)"
    r"|(?P<primes>[0-9]{1,3}' ?[0-5]?[0-9](?:\.[0-9]{1,3})?)(?:\"|'')?(?![a-z0-9])"
    r"|(?<=minute )(?P<minute>[0-9]{1,3})(?:,| and)? second (?P<second>[0-5]?[0-9])(?![0-9])"
    rf"|{_AMOUNT}"
    rf"|(?P<bare>{_NUMBER}))"
)
_SMALLER = re.compile(rf"(?:(?<=min|.hr|ins|hrs)\.)?(?:,? and |,? )?{_AMOUNT}")
# The 07 of "41m07" or "41 min 07", or the 5 of "1 hour 5?".
_UNNAMED = re.compile(
    r"(?:(?:[0-5]| 0)[0-9](?![a-z])| [0-5]?[0-9](?= ?[?.,]|$))(?![0-9]|[.,:][0-9])"
)


class Quantity(NamedTuple):
    """A number in a text, with its place there."""

    start: int
    end: int
    written: str
    form: Form
    value: float  # in seconds, unless it is bare
    unit: str = ""  # the first, as it is written
    unit_end: int = 0  # of a later quantity whose unit this one shares


def normalised(text: str) -> str:
    """Return the text in lower case, with single spaces and plain digits and punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).lower().split())


def quantities_in(text: str) -> Iterator[Quantity]:
    """Yield each quantity of a normalised text, in order."""
    at = 0
    while found := _QUANTITY.search(text, at):
        place = found.start(), found.end(), found[0]
        if found["clock"]:
            seconds = _sexagesimal(found["clock"].replace(",", ".").split(":"))
            in_hours = UNITS_S.get(found["clock_unit"]) == 3600 and found["clock"].count(":") == 1
            quantity = Quantity(*place, "clock", seconds * (60 if in_hours else 1))
        elif found["primes"]:
            quantity = Quantity(*place, "primes", _sexagesimal(found["primes"].split("'")))
        elif found["minute"]:
            quantity = Quantity(
                *place, "compound", _sexagesimal([found["minute"], found["second"]])
            )
        elif found["bare"]:
            quantity = Quantity(*place, "bare", _number(found["bare"]))
        else:
            quantity = _with_smaller_units(text, found)
        yield quantity
        at = quantity.end


def _with_smaller_units(text: str, first: re.Match[str]) -> Quantity:
    """Read an amount and any smaller ones that follow it, as in "1 hour and 5 minutes"."""
    seconds, end, unit_s = _seconds(first), first.end(), UNITS_S[first["unit"]]
    while (more := _SMALLER.match(text, end)) and max(
        _seconds(more), UNITS_S[more["unit"]]
    ) < unit_s:
        seconds, end, unit_s = seconds + _seconds(more), more.end(), UNITS_S[more["unit"]]
    if unit_s > 1 and (unnamed := _UNNAMED.match(text, end)):
        seconds, end = seconds + int(unnamed[0]) * unit_s / 60, unnamed.end()
    form: Form = "single" if end == first.end() else "compound"
    return Quantity(first.start(), end, text[first.start() : end], form, seconds, first["unit"])


def _seconds(amount: re.Match[str]) -> float:
    count = _number(amount["count"]) + 0.5 * bool(amount["half"] or amount["more"])
    return count * UNITS_S[amount["unit"]]


def _sexagesimal(fields: list[str]) -> float:
    return sum(float(field) * 60.0**power for power, field in enumerate(reversed(fields)))


def _number(written: str) -> float:
    if written[0].isdigit():
        return float(re.sub(r",(?=[0-9]{3})", "", written).replace(",", "."))
    words = written.replace("-", " ").split()
    if "hundred" in words:
        return 100 * _number(words[0]) + sum(_WORD_VALUES.get(word, 0) for word in words[2:])
    vague = next((value for word, value in _VAGUE.items() if word in words), None)
    return vague or sum(_WORD_VALUES[word] for word in words)
