"""Ask a gateway the questions about a video, as a client of the OpenAI SDK would."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import openai

from benchmarks.answers.questions import Question
from benchmarks.answers.results import Result
from benchmarks.answers.videos import Video
from benchmarks.cost.clips import unseen
from benchmarks.cost.servers import KEY, configured_gateway
from benchmarks.cost.tree import Tree

# Each is a value of `gateway.video`.
METHODS: dict[str, dict[str, Any]] = {
    "even": {"prune": False, "scan": "sparse", "search": False},
    "pruned": {"prune": True, "scan": "sparse", "search": False},
    "dense": {"prune": True, "scan": "auto", "search": False},
    "search": {"prune": True, "scan": "auto", "search": True},
}
REQUEST_S = 3600
_DOWNLOAD_S, _CONNECT_S = 1800, 60


@dataclass(frozen=True)
class Target:
    """What answers: a running gateway, a backend, or with neither the built-in model."""

    gateway: str | None
    backend: str | None
    key: str | None
    model: str | None
    max_frames: int | None
    max_tokens: int
    max_calls: int | None
    dtype: str | None
    deblock: bool = False


@contextmanager
def connect(target: Target, method: str) -> Iterator["Asker"]:
    """Yield an asker. Unless the target is a gateway, a new one is started, with empty caches."""
    if target.gateway:
        with _client(target.gateway, target.key or "none") as client:
            yield Asker(client, target, method, None)
        return
    start_s = _CONNECT_S if target.backend else _DOWNLOAD_S
    with (
        configured_gateway(_config(target, method), start_s) as server,
        _client(server.url, KEY) as client,
    ):
        yield Asker(client, target, method, server.tree if sys.platform == "linux" else None)


def _config(target: Target, method: str) -> dict[str, Any]:
    # An upload is prepared at once by the defaults, so they must be the method's.
    defaults = {key: METHODS[method][key] for key in ("prune", "scan")}
    defaults["skip_deblocking"] = not target.deblock
    media: dict[str, Any] = {"video": defaults, "workers": 1}
    if target.max_calls:
        media["search"] = {"max_calls": target.max_calls}
    if target.backend:
        backend = {"url": target.backend, "api_key": target.key, "max_frames": target.max_frames}
        return {"media": media, "backends": [backend]}
    local = {"max_frames": target.max_frames, "dtype": target.dtype}
    if target.model:
        local["model"] = target.model
    return {"media": media, "local": local, "timeouts": {"silence_s": REQUEST_S}}


def _client(url: str, key: str) -> openai.OpenAI:
    base_url = url.rstrip("/").removesuffix("/v1") + "/v1"
    return openai.OpenAI(base_url=base_url, api_key=key, timeout=REQUEST_S, max_retries=0)


class Asker:
    def __init__(
        self, client: openai.OpenAI, target: Target, method: str, tree: Tree | None
    ) -> None:
        self._client, self._target, self._method, self._tree = client, target, method, tree
        served = [model.id for model in client.models.list()]
        if not target.model and len(served) != 1:
            raise SystemExit(f"Name one of these with --model: {', '.join(served)}")
        self._model = target.model or served[0]

    def ask(self, video: Video, data: bytes, questions: Sequence[Question]) -> Iterator[Result]:
        """Upload the video and ask each question alone. The first one's cost has the upload's."""
        began = self._clocks()
        # With new padding, the file is in no cache of a gateway that has run before.
        file = self._client.files.create(file=("video.mp4", unseen(data)), purpose="user_data")
        try:
            for number, question in enumerate(questions):
                result = Result(
                    self._model,
                    self._method,
                    video.name,
                    video.real,
                    question.kind,
                    question.prompt,
                    question.letter,
                    first=not number,
                )
                try:
                    self._answer(file.id, question, began, result)
                except (openai.BadRequestError, openai.InternalServerError) as error:
                    result.error = error.message
                yield result
                began = self._clocks()
        finally:
            self._client.files.delete(file.id)

    def _answer(self, file_id: str, question: Question, began: list[float], result: Result) -> None:
        """Fill in the result from the reply, and from the plan of the same request."""
        content = [
            {"type": "file", "file": {"file_id": file_id}},
            {"type": "text", "text": question.prompt},
        ]
        video = dict(METHODS[self._method])
        if self._target.gateway and self._target.max_frames:
            video["max_frames"] = self._target.max_frames
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": content}],
            "max_tokens": self._target.max_tokens,
            "gateway": {"video": video},
        }
        reply = self._client.post("/chat/completions", body=body, cast_to=object)
        clocks = zip(self._clocks(), began, strict=True)
        result.wall_s, *cpu_s = (max(0, round(now - then, 3)) for now, then in clocks)
        if cpu_s:
            result.server_cpu_s, result.media_cpu_s = cpu_s
        result.reply = reply["choices"][0]["message"]["content"] or ""
        result.chosen = question.chosen(result.reply)
        result.tokens, result.notes = reply["usage"]["total_tokens"], reply["gateway"]["notes"]
        if search := reply["gateway"].get("search"):
            result.examined = [(span["start_s"], span["end_s"]) for span in search["spans"]]
            result.located = question.has_evidence([], result.examined)

        sent = self._client.post("/gateway/plan", body=body, cast_to=object)["media"][0]
        if sent["form"] != "mp4":  # whose frames are given even times
            result.frames_s = sent["timestamps_s"]
            result.evidence = question.has_evidence(result.frames_s, result.examined)

    def _clocks(self) -> list[float]:
        """Return the time, and if they are known the CPU of the server and of its media workers."""
        if not self._tree:
            return [time.monotonic()]
        server_s = self._tree.root_cpu_s()
        return [time.monotonic(), server_s, self._tree.cpu_s() - server_s]
