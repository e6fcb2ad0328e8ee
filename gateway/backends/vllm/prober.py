"""The calls that probes are made of. One that fails is an answer, and never an exception."""

from gateway.backends.vllm.http import Connection
from gateway.chat.request import Json
from gateway.errors import BackendDownError, BackendError, BackendTimeoutError

PROBE_S = 5
HELLO = [{"role": "user", "content": "Hi"}]


class Prober:
    def __init__(self, connection: Connection, model: str, limit_s: float = PROBE_S) -> None:
        self._connection = connection
        self._model = model
        self._limit_s = limit_s
        self.complete = True  # no probe has gone unanswered

    async def chat(self, **fields: object) -> Json | BackendError:
        return await self._post(
            f"{self._connection.api}/chat/completions", messages=HELLO, **fields
        )

    async def tokenize(self, **fields: object) -> Json | BackendError:
        return await self._post(f"{self._connection.root}/tokenize", **fields)

    async def show(self, kind: str, *urls: str) -> Json | BackendError:
        """Runs vLLM's loaders and processor on the media, and not the model."""
        parts = [{"type": f"{kind}_url", f"{kind}_url": {"url": url}} for url in urls]
        content = [*parts, {"type": "text", "text": "Hi"}]
        return await self.tokenize(messages=[{"role": "user", "content": content}])

    async def text_of(self, tokens: list[int]) -> str:
        if not tokens:
            return ""
        reply = await self._post(f"{self._connection.root}/detokenize", tokens=tokens)
        return "" if isinstance(reply, BackendError) else str(reply.get("prompt"))

    async def _post(self, url: str, **fields: object) -> Json | BackendError:
        try:
            return await self._connection.call(url, {"model": self._model, **fields}, self._limit_s)
        except BackendError as error:
            if isinstance(error, BackendTimeoutError | BackendDownError):
                self.complete = False
            return error


def tokens_in(reply: Json | BackendError) -> list[int]:
    tokens = None if isinstance(reply, BackendError) else reply.get("tokens")
    usable = isinstance(tokens, list) and all(isinstance(token, int) for token in tokens)
    return list(tokens or ()) if usable else []
