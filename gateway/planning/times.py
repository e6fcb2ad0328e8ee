"""Find the positions in a recording that a question names. No I/O, and linear in the text.

A number written as a clock, 41:07, or in several units, 41m07s, is a position unless the words
beside it say otherwise ("3:45 pm", "lasts 1h2m"). One in a single unit is more often a length, so
it needs a cue ("at 90 s", "ten minutes in"). The words are English; clocks work in any language.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from gateway.planning.quantities import UNITS_S, Quantity, normalised, quantities_in

_CONTEXT = 48  # the characters on each side of a number that decide what it is
_KEPT = 64  # of the first times in a text, and of the last

# What a time counts from: the file's 0, or the start, middle or end of the clip that is sent.
Origin = Literal["file", "start", "middle", "end"]


class NamedTime(NamedTuple):
    """A moment, if `start_s` equals `end_s`, or else a range."""

    start_s: float
    end_s: float
    origin: Origin = "file"  # from the end, neither is above 0


def _before(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for the words that end just before a number."""
    return re.compile(rf"(?<![a-z])(?:{pattern})[:,]? ?$")


def _after(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for the words that begin just after a number."""
    return re.compile(rf"[ -]?(?:{pattern})(?![a-z])")


_ROUGHLY = r"(?: (?:about|around|roughly|approx\.?|approximately|exactly|just|only|like))*(?: ?~)?"
_FOOTAGE = r"(?:video|clip|recording|footage|film|movie|file|stream|lecture|talk|episode)"
_VIDEO = rf"(?:the|this|that|my) {_FOOTAGE}"
_DAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day|tomorrow|tonight"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NTH = "(?:st|nd|rd|th)"
_BOOKS = (
    "genesis|exodus|leviticus|numbers|deuteronomy|joshua|judges|ruth|samuel|kings|chronicles|ezra"
    "|nehemiah|esther|job|psalms?|proverbs|ecclesiastes|isaiah|jeremiah|lamentations|ezekiel|daniel"
    "|hosea|joel|amos|jonah|micah|habakkuk|zechariah|malachi|matthew|(?<!the )(?<!time )mark|luke"
    "|john|acts|romans|corinthians|galatians|ephesians|philippians|colossians|thessalonians|timothy"
    "|titus|hebrews|james|peter|jude|revelation|quran|surah?|gita|verses?"
)

# What joins two numbers.
_AGAIN = "(?: the| minute| second)? "
_RANGE_JOIN = re.compile(
    r" ?(?:--?>?|[\u2013\u2014~\u2192到至]|\.{2,3}) ?"
    rf"|{_NTH}? (?:up )?(?:to|through|thru|until|till){_AGAIN}"
)
_AND = re.compile(rf" (?:and|&){_AGAIN}")
_LIST_JOIN = re.compile(r", ?|,? (?:and|or|&|vs\.?|versus|with)(?: then)?(?: the)? ")
_BETWEEN = _before(rf"between{_ROUGHLY}(?: the| minutes?| seconds?)?")

# What marks a position.
_AT = _before(
    r"(?:at|around|near|after|before|from|since|until|till|past|time ?stamps?|time ?code|time"
    r"|offset|position|(?:what|how) about|(?:skip|go|jump|seek|forward|rewind|ahead|back) to|@"
    rf"|t ?=){_ROUGHLY}"
)
_IN_SECONDS = _before("t ?=|time ?stamp|at time")
_UNIT_FIRST = _before(
    r"(?<!per )(?<!\ba )(?<!every )(?<!last )(?<!first )(?<![0-9] )(?<![0-9])"
    r"(?P<unit>minutes?|min|seconds)\.?"
    r"|(?:at|around|near|from|between|to) (?P<other>seconds?|sec|hour)"
)
_INTO = _after(
    rf"marks?|point|into|in to|(?:from|after) the (?:start|beginning)|in {_VIDEO}"
    r"|in(?= ?[^a-z0-9 -]| ?$| - | (?:what|who|why|how|where|when|is|are|was|were|do|does|did|can"
    r"|there|he|she|it|they|i|we|you|someone|something|and|or|but|on|please)\b)"
)
_STRETCH = _after("range|segment|section|window|interval|stretch|part|portion")
_BEFORE_END = _after(r"(?:before|from) (?:the end(?:ing)?|it ends)")
_TO_END = _after(r"(?:to|until|till|through|and) the end|onwards?")
_NTH_MINUTE = re.compile(rf"{_NTH} minute\b")
_FIRST = r"(?P<first>first|opening|initial)"
_FIRST_OR_LAST = _before(
    # "last" is also a verb, as in "does it last 10 seconds?".
    rf"{_FIRST}|final|closing|(?:^|(?:the|its|s|very|in|during|over|of|for|and|describe|explain"
    r"|show|summari[sz]e|transcribe) |(?<=[.,:;?!] ))last"
)
_ONE_UNIT = re.compile(
    rf"(?<![a-z])(?<!\bat )(?:the|its) (?:{_FIRST}|last|final) (?P<unit>hour|minute|second)"
    r"(?= ?[^a-z0-9 -]|$| (?:of|and|or|in|with|for|what|is|was|only|please|to|about)\b)"
)
_HALFWAY = re.compile(
    rf"\b(?:(?:half[ -]?way|midway) (?:through|into|in)(?: {_VIDEO}|(?= ?[^a-z0-9 ]|$))"
    r"|(?:at|around|happens|on screen|the) half[ -]?way(?: mark| point|(?=[?.,]|$))"
    rf"|(?:middle|midpoint) of {_VIDEO}\b(?! frame))"
)

# What marks a length, a distance or a decade.
_LENGTH = (
    r"(?<!the )lasts?|lasted|lasting|every|(?:longer|shorter|more|less) than"
    rf"|(?:length|duration|runtime|pace)(?: is| of)?|is {_VIDEO}|{_VIDEO} is|an?(?= )"
)
_LENGTH_BEFORE = _before(
    rf"(?:{_LENGTH}|takes?|took|taking|wait(?:s|ed)?|spen[dt]s?|each|per|under|within|least|most"
    rf"|for|by|over|is it|their|his|her|have|has|got)(?: between| from)?{_ROUGHLY}|in{_ROUGHLY}|the"
)
_LENGTH_AFTER = _after(
    r"long|ago|intervals?|apart(?! from)|per|each(?= ?[^a-z ]|$)|in length|later|earlier"
    rf"|(?:after|before)(?! the (?:start|beginning))|of(?! {_VIDEO}| {_FOOTAGE})|or (?:less|more)"
    r"|tall|high|wide|deep|away|left|remaining|late|early|an? (?:day|week|mile|lap|frame)|/[a-z]+"
)
_METRES_AFTER = _after(r"from|above|below|behind|distance|depth|height|range|altitude")
_DECADE = re.compile(r"(?:1[0-9]|20)[0-9]0s")

# What marks a clock as a length, a verse, a score, a ratio, a line of code or a time of day.
_NOT_CLOCK_BEFORE = _before(
    rf"(?:{_LENGTH}){_ROUGHLY}|is (?:it|this)|{_BOOKS}"
    r"|(?:scores?|scored|scoreline|result|won|wins?|lost|leads?"
    r"|leading|led|beat (?!at|around)[a-z]+|ratios?|scale|odds|aspect|diluted?|dilution|ports?"
    r"|version)(?: (?:is|was|of|by|it|still|now))*|(?:clock|watch|timer) (?:says?|said"
    r"|show(?:s|ed)?|reads?)|(?:utc|gmt) ?-?|(?<=\.)[a-z]{1,4}(?=:$)|(?<=[0-9])-(?=$)"
)
_NOT_CLOCK_AFTER = _after(r"long|ratios?|aspect|scale|odds|dilution|widescreen|kjv|niv|esv")
_DATE_BEFORE = _before(
    rf"(?:{_DAY}|{_MONTH}\.? [0-9]{{1,4}}{_NTH}?(?:,? [0-9]{{4}})?|[0-9]{_NTH}? {_MONTH}"
    r"|[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4})(?:,? (?:at|from|between))?"
)
_TIME_OF_DAY_AFTER = _after(
    r"[ap]\.? ?m\.?(?! i\b)|o'clock|utc|gmt|[ecmp][sd]t(?!-)|ces?t|bst|jst|local time|at night"
    rf"|(?:in the|this) (?:morning|afternoon|evening)|(?:on )?(?:{_DAY})(?!'s)"
)


class _Phrase(NamedTuple):
    """One quantity, or the two of a range, with the text on each side."""

    first: Quantity
    last: Quantity
    before: str  # for one of a list, such as "at 1:00, 2:00 and 3:00", what precedes the list
    after: str
    listed: bool  # it continues a list


def times_in(text: str, longest_s: float = math.inf) -> list[NamedTime]:
    """Return the distinct times that start within `longest_s`: the first 64 and the last 64."""
    text = normalised(text)
    quantities = _with_shared_units(text, list(quantities_in(text)))
    found = [time for phrase in _phrases(text, quantities) for time in _times_of(phrase)]
    for match in _ONE_UNIT.finditer(text):
        found.append(_first_or_last(UNITS_S[match["unit"]], first=bool(match["first"])))
    if _HALFWAY.search(text):
        found.append(NamedTime(0, 0, "middle"))
    times = list(dict.fromkeys(time for time in found if time.start_s <= longest_s))
    return times[:_KEPT] + times[_KEPT:][-_KEPT:]


def _with_shared_units(text: str, quantities: list[Quantity]) -> list[Quantity]:
    """Give a bare number the unit of the next, as in "5 to 6 minutes" or "10, 20 and 30 s"."""
    for at in reversed(range(len(quantities) - 1)):
        bare, after = quantities[at : at + 2]
        if bare.form != "bare" or after.form != "single":
            continue
        gap, seconds = text[bare.end : after.start], bare.value * UNITS_S[after.unit]
        # Without a cue, the 3 of "in scene 3, 10 seconds in" is not one of a list.
        listed = _LIST_JOIN.fullmatch(gap) and (
            "," not in gap or _is_listed(text, quantities, at) or _AT.search(_before_it(text, bare))
        )
        if seconds < after.value and (listed or _RANGE_JOIN.fullmatch(gap)):
            quantities[at] = bare._replace(
                form="single", value=seconds, unit=after.unit, unit_end=after.unit_end or after.end
            )
    return quantities


def _phrases(text: str, quantities: Sequence[Quantity]) -> Iterator[_Phrase]:
    at, before = 0, ""
    while at < len(quantities):
        first = last = quantities[at]
        listed = _is_listed(text, quantities, at)
        if not (listed and (first.form == "bare") == (quantities[at - 1].form == "bare")):
            before, listed = _before_it(text, first), False
        at += 1
        if at < len(quantities) and (first.form == "bare") == (quantities[at].form == "bare"):
            gap = text[first.end : quantities[at].start]
            if _RANGE_JOIN.fullmatch(gap) or (_AND.fullmatch(gap) and _BETWEEN.search(before)):
                last, at = quantities[at], at + 1
        end = last.unit_end or last.end
        yield _Phrase(first, last, before, text[end : end + _CONTEXT], listed)


def _is_listed(text: str, quantities: Sequence[Quantity], at: int) -> bool:
    """Return True if only a comma or a word such as "and" parts this quantity from the last."""
    return bool(at and _LIST_JOIN.fullmatch(text, quantities[at - 1].end, quantities[at].start))


def _before_it(text: str, quantity: Quantity) -> str:
    return text[max(0, quantity.start - _CONTEXT) : quantity.start]


def _times_of(phrase: _Phrase) -> list[NamedTime]:
    first, last, before, after, listed = phrase
    if first.form == "bare":
        return _times_of_bare(phrase)
    if last.unit and not listed and (edge := _FIRST_OR_LAST.search(before)):
        return [_first_or_last(last.value, first=bool(edge["first"]))]
    if _BEFORE_END.match(after):
        return _ordered(-last.value, -first.value, "end")
    if _is_position_clock(phrase) if first.form == "clock" else _is_position_amount(phrase):
        return _ordered(first.value, math.inf if _TO_END.match(after) else last.value)
    return []


def _times_of_bare(phrase: _Phrase) -> list[NamedTime]:
    """Read a number whose unit stands apart from it: "41st minute", "t=2467" or "minute 41"."""
    first, last = phrase.first.value, phrase.last.value
    if _NTH_MINUTE.match(phrase.after):
        return _ordered(max(0, first - 1) * 60, last * 60)
    if _IN_SECONDS.search(phrase.before):
        return [] if phrase.listed else _ordered(first, last)
    named = _UNIT_FIRST.search(phrase.before)
    unit = named and (named["unit"] or named["other"])
    if not unit or (phrase.listed and not unit.endswith("s")):
        return []
    return _ordered(first * UNITS_S[unit], last * UNITS_S[unit])


def _is_position_clock(phrase: _Phrase) -> bool:
    first, _, before, after, _ = phrase
    if _INTO.match(after):
        return True
    if _NOT_CLOCK_BEFORE.search(before) or _NOT_CLOCK_AFTER.match(after):
        return False
    could_be_hour = int(first.written.partition(":")[0]) <= 24
    return not (could_be_hour and (_DATE_BEFORE.search(before) or _TIME_OF_DAY_AFTER.match(after)))


def _is_position_amount(phrase: _Phrase) -> bool:
    first, last, before, after, _ = phrase
    is_range = first is not last
    if _INTO.match(after) or (is_range and before.endswith("the ") and _STRETCH.match(after)):
        return True
    if _LENGTH_BEFORE.search(before) or _LENGTH_AFTER.match(after):
        return False
    is_label = (before[-1:], after[:1]) in (("", ":"), ("[", "]"))  # as in "90s: who is that?"
    cued = bool(is_label or _AT.search(before) or (is_range and _BETWEEN.search(before)))
    if first.form == "compound":
        return True
    if first.form == "primes":
        could_be_height = first.value < 8 * 60 and first.value % 60 < 12
        return cued or not could_be_height
    if last.unit == "m" and (" " in last.written or _METRES_AFTER.match(after)):
        return False
    if _DECADE.fullmatch(first.written):
        return before.endswith(("at ", "="))
    return cued or (is_range and not first.unit_end)  # "10s-20s", but not "10-20 seconds"


def _first_or_last(seconds: float, *, first: bool) -> NamedTime:
    return NamedTime(0, seconds, "start") if first else NamedTime(-seconds, 0, "end")


def _ordered(start_s: float, end_s: float, origin: Origin = "file") -> list[NamedTime]:
    """Return the range, or both of its ends as moments if it runs backwards."""
    if start_s <= end_s:
        return [NamedTime(start_s, end_s, origin)]
    return [NamedTime(time_s, time_s, origin) for time_s in (start_s, end_s)]
