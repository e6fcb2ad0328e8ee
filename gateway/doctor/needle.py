"""Find the longest prompt from which a model still retrieves a fact."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from gateway.core.errors import DegenerateOutputError, GatewayError
from gateway.doctor.findings import Finding
from gateway.doctor.target import BackendUnderTest

SHORTEST = 1024
DEPTHS = (0.1, 0.5, 0.9)
BISECTIONS = 3
REASONING_TOKENS, ANSWER_TOKENS = 4096, 64
_MARGIN = 0.98  # the tokens in a sentence vary a little
_WHO = ("The baker", "A pilot", "Our neighbour", "The gardener", "A student", "The old judge")
_DID = ("painted", "repaired", "walked past", "asked about", "sold", "photographed", "cleaned")
_WHAT = ("the green door", "a wooden boat", "the town clock", "an empty barn", "the long bridge")
_WHEN = ("at dawn", "before lunch", "in the rain", "after the fair", "late in autumn")
_QUESTION = "\n\nWhat is the secret code of the lighthouse? Answer with the number alone."

# Takes the length being tried, and the share done in thousandths.
ProgressCallback = Callable[[int, int], None]


@dataclass
class NeedleResult:
    """The prompt lengths at which retrieval worked and failed."""

    passed: int = 0  # the longest prompt, in tokens, that retrieved at every depth
    failed: int | None = None  # the shortest that did not
    error: str | None = None  # why the search had to stop


def lengths_up_to(longest: int) -> list[int]:
    """Return prompt lengths that double from SHORTEST, and end with `longest`."""
    lengths = [SHORTEST << n for n in range((longest // SHORTEST).bit_length())]
    return [length for length in lengths if length < 0.9 * longest] + [longest]


def haystack(sentences: int, depth: float, code: int) -> str:
    """Return a prompt of filler sentences that hides `code` at `depth`, from 0 to 1."""
    rng = random.Random(0)
    text = [" ".join(map(rng.choice, (_WHO, _DID, _WHAT, _WHEN))) + "." for _ in range(sentences)]
    text.insert(int(depth * sentences), f"The secret code of the lighthouse is {code}.")
    return " ".join(text) + _QUESTION


class NeedleSearch:
    """Doubles the prompt's length until retrieval fails, and then bisects."""

    def __init__(
        self, target: BackendUnderTest, context: int, max_context: int | None, *, thinking: bool
    ) -> None:
        self._target = target
        self._thinking = thinking
        self._reply_tokens = min(REASONING_TOKENS, context // 4) if thinking else ANSWER_TOKENS
        self._longest = min(context - self._reply_tokens, max_context or context)
        self._sentence_tokens = 11.0  # until the server has counted some
        self._result = NeedleResult()

    async def run(self, progress: ProgressCallback) -> NeedleResult:
        result, lengths = self._result, lengths_up_to(self._longest)
        try:
            for number, length in enumerate(lengths):
                progress(length, 1000 * sum(lengths[:number]) // sum(lengths))
                if not await self._retrieves(length):
                    break
            for step in range(BISECTIONS if result.passed and result.failed else 0):
                length = (result.passed + (result.failed or 0)) // 2
                progress(length, 1000 - 500 // 2**step)
                await self._retrieves(length)
        except GatewayError as error:
            result.error = error.message
        progress(result.passed, 1000)
        return result

    async def _retrieves(self, length: int) -> bool:
        """Return whether the model finds the code at every depth, and record that."""
        for depth in DEPTHS:
            sentences = max(1, int(_MARGIN * length / self._sentence_tokens))
            code = random.Random(f"{length} {depth}").randrange(100_000, 1_000_000)
            try:
                answer = await self._target.ask(
                    haystack(sentences, depth, code),
                    enable_thinking=self._thinking,
                    max_tokens=self._reply_tokens,
                )
            except DegenerateOutputError:
                self._result.failed = length
                return False
            counted = answer.prompt_tokens or length
            self._sentence_tokens = counted / sentences
            if str(code) not in answer.text.replace(",", ""):
                self._result.failed = counted
                return False
        self._result.passed = counted
        return True


def needle_findings(
    off: NeedleResult, on: NeedleResult | None, *, full_context: bool
) -> list[Finding]:
    """Report the searches with thinking off and on, and the config keys that they suggest.

    `on` is None for a model that does not think.
    """
    found = [_finding("needle, thinking off", off)]
    if on:
        found.append(_finding("needle, thinking on", on))
    if off.error or not off.passed:
        return found
    keys = []
    if off.failed or not full_context:
        keys.append(f"trusted_context: {off.passed}")
    if on and on.failed and not on.error and on.passed < 0.9 * off.passed:
        keys.append(f"thinking_off_above: {on.passed}")
    if not keys:
        seen = f"It retrieves from its whole context, so trusted_context: {off.passed} is optional."
        return [*found, Finding("trusted_context", "ok", seen)]
    seen = "These are the longest prompts that passed."
    return [*found, Finding("trusted_context", "note", seen, f"Set {', and '.join(keys)}")]


def _finding(check: str, result: NeedleResult) -> Finding:
    passed = f"Passed at {result.passed} tokens." if result.passed else "No length passed."
    if result.error:
        return Finding(check, "fault", f"{passed} Then: {result.error}", "Read the server's log.")
    if not result.passed:
        fix = "Run the doctor without --needle, to check its output and template."
        return Finding(check, "fault", f"It failed at only {result.failed} tokens.", fix)
    if result.failed:
        return Finding(check, "note", f"{passed} Failed at {result.failed}.")
    return Finding(check, "ok", passed)
