"""Bypass the server's parsers, by rebuilding the model's text from its token ids.

vLLM's parsers cannot be switched off for a request. They lose text when one engine step holds
several tokens, and delete or run markup that the model only quoted. The ids are untouched.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from gateway.backends.http import Connection
from gateway.core.errors import BackendError
from gateway.core.plain import PlainDelta
from gateway.core.request import Json
from gateway.families.template import THINK_OPEN

MAX_RUNS = 300_000
LOOKUP_TIMEOUT_S = 120  # the server may be busy with another request's video
_SEPARATOR = "<|im_end|>"
_REPLACEMENT = "\ufffd"
# What vLLM leaves out of its own text. `<unk>` stays, since it shows a faulty backend.
_SPECIAL = re.compile(r"<\|\w+\|>|</?s>|<SPECIAL_\d+>|<image>|</?img>|<so_\w+>")
_SAMPLE = "Tide's  4 .5 m , é \U0001f9ed\n</think>\n<tool_call>"

_PARSED = ("reasoning", "reasoning_content", "tool_calls")

Run = tuple[int, ...]


class Vocabulary:
    """Decodes token ids, asking the server only about tokens that are not yet cached.

    In a byte-level vocabulary, a token of complete characters reads the same wherever it stands.
    Tokens that hold part of a character are looked up together, as a run.
    """

    def __init__(self, connection: Connection, model: str) -> None:
        self._connection = connection
        self._model = model
        self._separator: int | None = None
        self._texts: dict[Run, str] = {}

    async def works(self) -> bool:
        """Return True if a sample text survives being tokenized and then decoded here."""
        try:
            ids = await self._tokenize(_SAMPLE)
            return await self.decode(ids, final=True) == (_SAMPLE, [])
        except BackendError:
            return False

    def decode_cached(self, ids: Sequence[int]) -> str | None:
        """Return the text, or None unless every token is cached and is complete characters."""
        text = ""
        for token in ids:
            text += self._texts.get((token,), _REPLACEMENT)
        return None if _REPLACEMENT in text else text

    async def decode(self, ids: Sequence[int], *, final: bool) -> tuple[str, list[int]]:
        """Return the text, and the trailing tokens that wait for the rest of their character."""
        singles = await self.look_up((token,) for token in ids)
        runs: list[Run] = []
        for partial, group in groupby(ids, lambda token: _REPLACEMENT in singles[token,]):
            run = tuple(group)
            runs += [run] if partial else [(token,) for token in run]
        texts = await self.look_up(runs)
        # A character has at most four bytes, so a longer run that is still broken stays so.
        unfinished = not final and runs and texts[runs[-1]].endswith(_REPLACEMENT)
        unfinished = unfinished and not texts[runs[-1]].endswith(_REPLACEMENT * 4)
        held = list(runs.pop()) if unfinished else []
        return "".join(texts[run] for run in runs), held

    async def look_up(self, runs: Iterable[Run]) -> dict[Run, str]:
        """Return the text of each run, with one request for all that are not cached."""
        found = {run: self._texts.get(run) for run in runs}
        texts = {run: text for run, text in found.items() if text is not None}
        if new := [run for run in found if run not in texts]:
            texts |= zip(new, await self._detokenize(new), strict=True)
            if len(self._texts) > MAX_RUNS:
                self._texts.clear()
            self._texts |= {run: texts[run] for run in new if len(run) < 8}
        return texts

    async def _detokenize(self, runs: list[Run]) -> list[str]:
        if self._separator is None:
            ids = await self._tokenize(_SEPARATOR)
            if len(ids) != 1:
                raise BackendError(f"The backend's vocabulary has no {_SEPARATOR} token.")
            self._separator = ids[0]
        separator = (self._separator,)
        tokens = [token for run in runs for token in (run if run != separator else ()) + separator]
        *texts, _ = str(await self._call("detokenize", "prompt", tokens=tokens)).split(_SEPARATOR)
        if len(texts) != len(runs):
            raise BackendError("The backend's /detokenize lost tokens. Set raw_tokens to false.")
        return ["" if _SPECIAL.fullmatch(text) else text for text in texts]

    async def _tokenize(self, text: str) -> list[int]:
        ids = await self._call("tokenize", "tokens", prompt=text, add_special_tokens=False)
        if not isinstance(ids, list) or not all(isinstance(token, int) for token in ids):
            raise BackendError("The backend's /tokenize gave no tokens.")
        return ids

    async def _call(self, route: str, key: str, **fields: object) -> object:
        url, payload = f"{self._connection.root}/{route}", {"model": self._model, **fields}
        try:
            return (await self._connection.call(url, payload, LOOKUP_TIMEOUT_S)).get(key)
        except BackendError as error:
            # Never the client's 400: its request was fine.
            raise BackendError(f"The backend's /{route} failed: {error.message}") from error


def may_rebuild(payload: Json) -> bool:
    """Return False if an option makes the server's text differ from its decoded tokens."""
    if payload.get("add_generation_prompt") is False and not payload.get("continue_final_message"):
        return False  # the model writes its own turn's header, so we cannot tell where it starts
    return not (
        payload.get("echo")
        or payload.get("use_beam_search")
        or payload.get("skip_special_tokens") is False
    )


class RawTextRewriter:
    """Rewrites one reply's chunks as a server with no parsers would have sent them."""

    def __init__(self, vocabulary: Vocabulary, payload: Json) -> None:
        self._vocabulary = vocabulary
        self._keep_ids = bool(payload.get("return_token_ids"))
        # The prompt ends in this tag, and our parser, which expects the server's, would not know.
        thinking = (payload.get("chat_template_kwargs") or {}).get("enable_thinking")
        # A prefilled prompt ends in the client's text, which the parser does know.
        self._opening = THINK_OPEN if thinking and not payload.get("continue_final_message") else ""
        self._held: dict[object, list[int]] = {}
        self._last: dict[object, int] = {}
        self._index: object = None  # of the latest choice, which a plain delta repeats

    async def rewrite(self, chunks: list[Json]) -> None:
        try:
            choices: list[Json] = []
            for chunk in chunks:
                if not self._keep_ids:
                    chunk.pop("prompt_token_ids", None)
                choices += chunk.get("choices") or ()
            prefetched = False
            for choice in choices:
                if (ids := self._take_ids(choice)) is None:
                    continue
                held: list[int] = []
                if (text := self._vocabulary.decode_cached(ids)) is None:
                    if not prefetched:  # one request for all that have arrived
                        rest = (token for each in choices for token in each.get("token_ids") or ())
                        await self._vocabulary.look_up((token,) for token in (*ids, *rest))
                        prefetched = True
                    final = bool(choice.get("finish_reason"))
                    text, held = await self._vocabulary.decode(ids, final=final)
                self._set_text(choice, text, held)
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a chat completion.") from error

    def rewrite_plain(self, delta: PlainDelta) -> bool:
        """Rewrite a plain delta, or return False if that takes its whole chunk."""
        token = delta.token
        if token is None or self._keep_ids or self._held[self._index]:
            return False
        if not (text := self._vocabulary.decode_cached((token,))):
            return False
        delta.field, delta.text, delta.token = "content", text, None
        self._last[self._index] = token
        return True

    def _take_ids(self, choice: Json) -> list[int] | None:
        ids = choice.get("token_ids") if self._keep_ids else choice.pop("token_ids", None)
        index = self._index = choice.get("index")
        if ids is None and index not in self._held:
            return None  # the first chunk, or a server that sends no ids after all
        tokens = [*self._held.get(index, ()), *(ids or ())]
        if tokens and choice.get("finish_reason") and choice.get("stop_reason") == tokens[-1]:
            tokens.pop()  # one of the client's stop_token_ids, which is not part of the text
        if tokens:
            self._last[index] = tokens[-1]
        return tokens

    def _set_text(self, choice: Json, text: str, held: list[int]) -> None:
        index, key = choice.get("index"), "message" if "message" in choice else "delta"
        message = choice[key] = choice.get(key) or {}
        for name in _PARSED:
            message.pop(name, None)
        message["content"] = text if index in self._held else self._opening + text
        self._held[index] = held
        if choice.get("finish_reason") == "tool_calls":
            # vLLM 0.20 says this of a cut-off call too. A finished reply ends in a special token.
            special = (
                index in self._last and self._vocabulary.decode_cached([self._last[index]]) == ""
            )
            ended = special or choice.get("stop_reason") is not None
            choice["finish_reason"] = "stop" if ended else "length"
