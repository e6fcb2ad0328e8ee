"""The soak's clients. Each request is judged: right, a clear error, left on purpose, or wrong."""

import asyncio
import json
import random
import socket
import uuid
from collections import Counter

import aiohttp

from tests.soak.backend import right_answer, right_usage
from tests.support import documents, media
from tests.support.faults import head_of
from tests.support.media import user
from tests.support.speech import talk

KEY = "soak"
# What the faults may cause. A good file that is called damaged, or a 500, is wrong.
CLEAR = {"backend_error", "backend_timeout", "backend_unreachable", "unavailable"}


class RefusedError(Exception):
    pass


def fresh(data):
    """Other bytes for the same media, so that the cache cannot answer."""
    return data + b"\0\0\0\x28free" + uuid.uuid4().hex.encode()


def script(words, pause_s=0.0, **more):
    return {"seed": uuid.uuid4().hex, "words": words, "pause_s": pause_s, **more}


def raise_for_error(body):
    if error := body.get("error"):
        assert error["message"], error
        raise RefusedError(error["code"])


class Clients:
    def __init__(self, urls):
        self.urls = urls
        self.outcomes = Counter()
        self.cut = Counter()  # streams whose backend failed after their first token
        self.wrong = []
        self.chance = random.Random(7)
        self.files = [
            (media.image(1280, 720), ["image"]),
            (media.video(6, size=(640, 360), sound="tones"), ["audio", "video"]),
            (talk(5), ["audio"]),
            (documents.report(2), ["image", "image"]),
        ]
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=180),
            headers={"authorization": f"Bearer {KEY}"},
        )

    async def repeat(self, request, stop, *, ramp_s, pause_s=0.0):
        await asyncio.sleep(self.chance.uniform(0, ramp_s))
        while not stop.is_set():
            outcome = await self.judge(request)
            await asyncio.sleep(pause_s + (0 if outcome in ("right", "left") else 0.5))

    async def judge(self, request):
        try:
            outcome = await request() or "right"
        except Exception as error:
            outcome = error.args[0] if isinstance(error, RefusedError) else "wrong"
            if outcome not in CLEAR:
                self.wrong.append(f"{request.__name__}: {error!r:.300}")
        self.outcomes[request.__name__, outcome] += 1
        return outcome

    async def call(self, method, path, **options):
        url = self.chance.choice(self.urls) + path
        async with self.http.request(method, url, **options) as reply:
            body = await reply.json()
        raise_for_error(body)
        assert reply.status == 200, body
        return body

    async def stream(self):
        asked, leaves = script(self.chance.randint(20, 50), 0.5), self.chance.random() < 0.1
        body = {"messages": [user()], "stream": True, "vllm_xargs": asked}
        body["stream_options"] = {"include_usage": True}
        right, reason, ids = right_answer(asked, []), None, set()
        said = {"reasoning": "", "content": ""}
        url = f"{self.chance.choice(self.urls)}/v1/chat/completions"
        async with self.http.post(url, json=body) as reply:
            if reply.status != 200:
                raise_for_error(await reply.json())
            async for line in reply.content:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line[6:])
                    self.cut["failed"] += bool("error" in chunk and said["reasoning"])
                    raise_for_error(chunk)
                    ids.add(chunk["id"])
                    for choice in chunk["choices"]:
                        reason = choice["finish_reason"]
                        for name in said:
                            said[name] += choice["delta"].get(name) or ""
                    assert right.startswith(said["content"]), said
                if leaves and len(said["content"]) > 100:
                    return "left"
        assert list(said.values()) == [f"About {asked['seed']}", right], said
        assert reason == "stop", said
        assert len(ids) == 1, ids
        notes = " ".join(chunk["gateway"]["notes"])
        usage = right_usage(body, f"About {asked['seed']}\n</think>\n{right}")
        assert chunk["usage"] == usage or "estimate" in notes, (chunk, usage)
        self.cut["resumed"] += "resumed" in notes
        self.cut["with estimated usage"] += "estimate" in notes
        return None

    async def _ask(self, part, kinds):
        asked = script(5)
        body = {"messages": [user(part)], "vllm_xargs": asked}
        reply = await self.call("POST", "/v1/chat/completions", json=body)
        assert reply["choices"][0]["message"]["content"] == right_answer(asked, kinds), reply

    async def inline(self):
        data, kinds = self.chance.choice(self.files)
        await self._ask(media.file(fresh(data), "a"), kinds)

    async def upload(self):
        data, kinds = self.chance.choice(self.files)
        file = await self.call("POST", "/v1/files", data=_form(fresh(data)))
        try:
            await self._ask({"type": "file", "file": {"file_id": file["id"]}}, kinds)
        finally:
            await self.call("DELETE", f"/v1/files/{file['id']}")

    async def transcription(self):
        form = _form(fresh(self.files[2][0]))
        assert (await self.call("POST", "/v1/audio/transcriptions", data=form))["text"] == "Hello."

    async def damaged(self):
        try:
            await self._ask(media.file(fresh(self.files[1][0][:600]), "a.mp4"), [])
        except RefusedError as refusal:
            if refusal.args != ("invalid_media",):
                raise
        else:
            raise AssertionError("a damaged file was answered")

    async def quitter(self):
        """Leaves while its video is arriving or being decoded."""
        try:
            async with asyncio.timeout(self.chance.uniform(0.005, 0.3)):
                data, kinds = self.files[1]
                await self._ask(media.file(fresh(data), "a"), kinds)
        except TimeoutError:
            return "left"
        return None

    async def slow_reader(self, url=None, seconds=20, sips=None):
        """Asks for 400 MB at full speed, and takes a sip of it each second, or none."""
        asked, loop = script(100_000, letters=4096), asyncio.get_running_loop()
        body = json.dumps({"messages": [user()], "stream": True, "vllm_xargs": asked}).encode()
        sips = self.chance.random() < 0.5 if sips is None else sips
        with socket.socket() as client:
            client.setblocking(False)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
            port = int((url or self.chance.choice(self.urls)).rpartition(":")[2])
            await loop.sock_connect(client, ("127.0.0.1", port))
            await loop.sock_sendall(client, head_of(len(body), f"authorization: {KEY}") + body)
            for _ in range(seconds):
                await asyncio.sleep(1)
                if sips:
                    assert await loop.sock_recv(client, 16_384), "a slow reader was cut off"
        return "left"


def _form(data):
    form = aiohttp.FormData()
    form.add_field("file", data, filename="a")
    return form
