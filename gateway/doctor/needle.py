"""Find the longest prompt from which a model still retrieves a fact."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from gateway.doctor.findings import Finding
from gateway.doctor.patient import Patient
from gateway.errors import GarbageError, GatewayError

SHORTEST = 1024
DEPTHS = (0.1, 0.5, 0.9)
HALVINGS = 3
THOUGHT_TOKENS, ANSWER_TOKENS = 4096, 64
_MARGIN = 0.98  # the tokens in a sentence vary a little
_WHO = ("The baker", "A pilot", "Our neighbour", "The gardener", "A student", "The old judge")
_DID = ("painted", "repaired", "walked past", "asked about", "sold", "photographed", "cleaned")
_WHAT = ("the green door", "a wooden boat", "the town clock", "an empty barn", "the long bridge")
_WHEN = ("at dawn", "before lunch", "in the rain", "after the fair", "late in autumn")
_QUESTION = "\n\nWhat is the secret code of the lighthouse? Answer with the number alone."

Progress = Callable[[int, int], None]  # the length being tried, and the share done in thousandths


@dataclass
class Reach:
    passed: int = 0  # the longest prompt, in tokens, that retrieved at every depth
    failed: int | None = None  # the shortest that did not
    error: str | None = None  # why the search had to stop


def ladder(longest: int) -> list[int]:
    rungs = [SHORTEST << n for n in range((longest // SHORTEST).bit_length())]
    return [rung for rung in rungs if rung < 0.9 * longest] + [longest]


def haystack(sentences: int, depth: float, code: int) -> str:
    rng = random.Random(0)
    text = [" ".join(map(rng.choice, (_WHO, _DID, _WHAT, _WHEN))) + "." for _ in range(sentences)]
    text.insert(int(depth * sentences), f"The secret code of the lighthouse is {code}.")
    return " ".join(text) + _QUESTION


class Search:
    """Doubles the length until a miss, then narrows the gap."""

    def __init__(self, patient: Patient, context: int, most: int | None, *, thinking: bool) -> None:
        self._patient = patient
        self._thinking = thinking
        self._reply_tokens = min(THOUGHT_TOKENS, context // 4) if thinking else ANSWER_TOKENS
        self._longest = min(context - self._reply_tokens, most or context)
        self._sentence_tokens = 11.0  # until the server has counted some
        self._reach = Reach()

    async def run(self, progress: Progress) -> Reach:
        reach, rungs = self._reach, ladder(self._longest)
        try:
            for number, length in enumerate(rungs):
                progress(length, 1000 * sum(rungs[:number]) // sum(rungs))
                if not await self._try(length):
                    break
            for step in range(HALVINGS if reach.passed and reach.failed else 0):
                length = (reach.passed + (reach.failed or 0)) // 2
                progress(length, 1000 - 500 // 2**step)
                await self._try(length)
        except GatewayError as error:
            reach.error = error.message
        progress(reach.passed, 1000)
        return reach

    async def _try(self, length: int) -> bool:
        for depth in DEPTHS:
            sentences = max(1, int(_MARGIN * length / self._sentence_tokens))
            code = random.Random(f"{length} {depth}").randrange(100_000, 1_000_000)
            try:
                answer = await self._patient.ask(
                    haystack(sentences, depth, code),
                    enable_thinking=self._thinking,
                    max_tokens=self._reply_tokens,
                )
            except GarbageError:
                self._reach.failed = length
                return False
            counted = answer.prompt_tokens or length
            self._sentence_tokens = counted / sentences
            if str(code) not in answer.text.replace(",", ""):
                self._reach.failed = counted
                return False
        self._reach.passed = counted
        return True


def advice(off: Reach, on: Reach | None, *, whole_context: bool) -> list[Finding]:
    """`on` is None for a model that does not think."""
    found = [_finding("needle, thinking off", off)]
    if on:
        found.append(_finding("needle, thinking on", on))
    if off.error or not off.passed:
        return found
    keys = []
    if off.failed or not whole_context:
        keys.append(f"trusted_context: {off.passed}")
    if on and on.failed and not on.error and on.passed < 0.9 * off.passed:
        keys.append(f"thinking_off_above: {on.passed}")
    if not keys:
        seen = f"It retrieves from its whole context, so trusted_context: {off.passed} is optional."
        return [*found, Finding("trusted_context", "ok", seen)]
    seen = "These are the longest prompts that passed."
    return [*found, Finding("trusted_context", "note", seen, f"Set {', and '.join(keys)}")]


def _finding(check: str, reach: Reach) -> Finding:
    passed = f"Passed at {reach.passed} tokens." if reach.passed else "No length passed."
    if reach.error:
        return Finding(check, "fault", f"{passed} Then: {reach.error}", "Read the server's log.")
    if not reach.passed:
        fix = "Run the doctor without --needle, to check its output and template."
        return Finding(check, "fault", f"It failed at only {reach.failed} tokens.", fix)
    if reach.failed:
        return Finding(check, "note", f"{passed} Failed at {reach.failed}.")
    return Finding(check, "ok", passed)
