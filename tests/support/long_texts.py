"""Long texts whose every word is known, and a stand-in that reports only what it is shown."""

import asyncio
import random
import re
from itertools import product

from tests.support import documents, media
from tests.support.searching import Call
from tests.support.speech import Listener, is_transcription
from tests.support.stand_in import error_response

NEEDLE = re.compile(r"The code is \w+")
_SYLLABLES = [a + b for a, b in product("bdfgklmnprstvz", "aeiou")]
_STEPS = {
    "page": "Write out all the text on this page",
    "part": "[One part of the ",
    "merge": "Merge these notes",
}


def unique_words(count, seed=0):
    """Words of three syllables, none of which occurs twice."""
    base = len(_SYLLABLES)
    numbers = random.Random(seed).sample(range(base**3), count)
    return ["".join(_SYLLABLES[n // base**place % base] for place in range(3)) for n in numbers]


def lines_of(words, width=10):
    return "\n".join(" ".join(words[at : at + width]) for at in range(0, len(words), width))


def long_pdf(words, pages, needles=(), pictures=False):
    """`needles` has a page's number and its code."""
    each, codes = len(words) // pages, dict(needles)
    texts = [
        lines_of(words[(page - 1) * each : page * each])
        + (f"\nThe code is {codes[page]}" if page in codes else "")
        for page in range(1, pages + 1)
    ]
    return documents.pdf(*texts, pictures=pictures)


def scan(pages):
    return documents.pdf(*[documents.SCAN] * pages)


def words_read(calls, words):
    """Those of `words` that the calls held, in order and as often as they did."""
    known = set(words)
    return [word for call in calls for word in re.findall(r"\w+", call.text) if word in known]


def report_needles(call):
    if call.step == "page":
        return f"The code is card{media.number_on(call.seen[0].pictures[0])}"
    return ". ".join(NEEDLE.findall(call.text)) or "Nothing relevant."


class Reader(Listener):
    def __init__(self, **options):
        super().__init__(**options)
        self.reset()

    def reset(self):
        self.calls, self.requests = [], []
        self.says = report_needles
        self.fails = lambda call: False
        self.holds = lambda call: False  # for as long as this is true

    def made(self, step):
        return [call for call in self.calls if call.step == step]

    @property
    def refused(self):
        chats = [body for body in self.requests if "temperature" in body]
        return len(chats) - len([call for call in self.calls if "temperature" in call.body])

    async def _reply(self, request, body, prompt_tokens):
        call = Call(
            "transcript" if is_transcription(body) else "answer", body, self.seen, prompt_tokens
        )
        call.step = next((step for step, mark in _STEPS.items() if mark in call.text), call.step)
        self.calls.append(call)
        while self.holds(call):  # noqa: ASYNC110  the test changes it from another thread
            await asyncio.sleep(0.01)
        if self.fails(call):
            return error_response(400, "Not this one.")
        if call.step in _STEPS:
            body = body | {"vllm_xargs": {"reply": self.says(call)}}
        self.seen = call.seen
        return await super()._reply(request, body, prompt_tokens)
