"""Turn token ids into text, asking the server only about tokens that it has not seen before.

In a byte-level vocabulary, a token that is whole characters reads the same wherever it stands.
Tokens that hold part of a character are looked up together, as a run.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from gateway.backends.vllm.http import Connection
from gateway.errors import BackendError

Run = tuple[int, ...]
MAX_RUNS = 300_000
LOOKUP_S = 120  # the server may be busy with another request's video
_SEPARATOR = "<|im_end|>"
_BROKEN = "\ufffd"
# What vLLM leaves out of its own text. `<unk>` stays, since it shows a faulty backend.
_SPECIAL = re.compile(r"<\|\w+\|>|</?s>|<SPECIAL_\d+>|<image>|</?img>|<so_\w+>")
_SAMPLE = "Tide's  4 .5 m , é \U0001f9ed\n</think>\n<tool_call>"


class Vocabulary:
    def __init__(self, connection: Connection, model: str) -> None:
        self._connection = connection
        self._model = model
        self._separator: int | None = None
        self._texts: dict[Run, str] = {}

    async def works(self) -> bool:
        """Whether text put together from this server's tokens is the text that it would send."""
        try:
            ids = await self._tokenize(_SAMPLE)
            return await self.read(ids, final=True) == (_SAMPLE, [])
        except BackendError:
            return False

    def known(self, ids: Sequence[int]) -> str | None:
        """The text, if every token is whole and has been seen."""
        try:
            text = "".join(map(self._texts.__getitem__, zip(ids)))
        except KeyError:
            return None
        return None if _BROKEN in text else text

    async def read(self, ids: Sequence[int], *, final: bool) -> tuple[str, list[int]]:
        """The text, and the tokens at the end that wait for the rest of their character."""
        singles = await self.look_up((token,) for token in ids)
        runs: list[Run] = []
        for partial, group in groupby(ids, lambda token: _BROKEN in singles[token,]):
            run = tuple(group)
            runs += [run] if partial else [(token,) for token in run]
        texts = await self.look_up(runs)
        # A character has at most four bytes, so a longer run that is still broken stays so.
        unfinished = not final and runs and texts[runs[-1]].endswith(_BROKEN)
        unfinished = unfinished and not texts[runs[-1]].endswith(_BROKEN * 4)
        held = list(runs.pop()) if unfinished else []
        return "".join(texts[run] for run in runs), held

    async def look_up(self, runs: Iterable[Run]) -> dict[Run, str]:
        found = {run: self._texts.get(run) for run in runs}
        texts = {run: text for run, text in found.items() if text is not None}
        if new := [run for run in found if run not in texts]:
            texts |= zip(new, await self._ask(new), strict=True)
            if len(self._texts) > MAX_RUNS:
                self._texts.clear()
            self._texts |= {run: texts[run] for run in new if len(run) < 8}
        return texts

    async def _ask(self, runs: list[Run]) -> list[str]:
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
            return (await self._connection.call(url, payload, LOOKUP_S)).get(key)
        except BackendError as error:
            # Never the client's 400: its request was fine.
            raise BackendError(f"The backend's /{route} failed: {error.message}") from error
