"""Hold the built-in model's output to a JSON schema, with llguidance."""

import json
import re
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from gateway.core.errors import BackendRefusedError
from gateway.core.request import Json

MAX_SCHEMA_CHARS = 100_000
# llguidance recurses through references and properties, and a stack overflow ends the process.
MAX_SCHEMA_VALUES = 1000
_MAX_REASON_CHARS = 300
# What llguidance puts round a reason: a position, and a listing of the grammar.
_FRAMING = re.compile(r"^at .*?JSON schema:|\n +1 \| %llguidance.*|<non-verbose/>", re.DOTALL)
# With free white space, a small model can write nothing else until its limit.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammar:
    """The tokens that a schema allows next, at one point of one answer."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self._check()

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy())

    def allowed(self) -> NDArray[np.bool_]:
        """Return, for each token, whether it may come next."""
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) > 0
        self._check()
        return mask

    def consume(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        """Raise if the schema is bad, or has proved too complex. llguidance never raises."""
        if self._matcher.is_error():
            raise _refusal(self._matcher.get_error())


class GrammarCompiler:
    """Compiles schemas for one vocabulary. Any thread may use it."""

    def __init__(self, tokenizer_json: str, vocabulary_size: int, stop_ids: Sequence[int]) -> None:
        self._tokenizer = LLTokenizer(tokenizer_json, vocabulary_size, list(stop_ids))

    def compile(self, schema: Json) -> Grammar:
        """Return the grammar at the start of an answer, or raise `BackendRefusedError`."""
        text = json.dumps({"x-guidance": _STYLE} | schema)
        for count, limit, what in (
            (len(text), MAX_SCHEMA_CHARS, "characters"),
            (_count_values(schema), MAX_SCHEMA_VALUES, "values"),
        ):
            if count > limit:
                raise _refusal(f"it has {count} {what}, and the limit is {limit}")
        # Forced text would be tokenized as markup, and a constant such as "<image>" would fail.
        grammar = f'%llguidance {{"no_forcing": true}}\nstart: %json {text}'
        limits = LLParserLimits(verbose_errors=False)
        return Grammar(LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits))


def _count_values(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(_count_values, value)) if isinstance(value, list) else 1


def _refusal(reason: str) -> BackendRefusedError:
    reason = " ".join(_FRAMING.sub("", reason).split())[:_MAX_REASON_CHARS]
    return BackendRefusedError(
        f"response_format: the built-in model cannot follow this schema: {reason}",
        "response_format",
    )
