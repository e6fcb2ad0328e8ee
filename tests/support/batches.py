"""Batches as a user makes them with the SDK, and a stand-in's answer that tells lines apart."""

import asyncio
import json
from collections import Counter

from aiohttp import web

from tests.support.serving import wait_until

CHAT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")


def line(custom_id, *parts, url=CHAT, body=None, **fields):
    """A chat line's `user` is its custom_id, which reaches the backend."""
    content = [*parts, {"type": "text", "text": f"Question {custom_id}"}]
    chat = {"messages": [{"role": "user", "content": content}], "user": custom_id}
    chat |= {"model": "omni", **fields}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body or chat}


def lines(count, prefix=""):
    return [line(f"{prefix}{number}") for number in range(count)]


def jsonl(requests):
    return "".join(f"{json.dumps(each)}\n" for each in requests).encode()


def submit(sdk, requests, endpoint=CHAT, completion_window="24h", **fields):
    content = requests if isinstance(requests, bytes) else jsonl(requests)
    file = sdk.files.create(file=("requests.jsonl", content), purpose="batch")
    return sdk.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window=completion_window, **fields
    )


def ended(sdk, batch, seconds=120):
    return wait_until(lambda: (b := sdk.batches.retrieve(batch.id)).status in ENDED and b, seconds)


def completed(sdk, batch):
    return sdk.batches.retrieve(batch.id).request_counts.completed


def rows(sdk, file_id):
    text = sdk.files.content(file_id).text if file_id else ""
    return [json.loads(row) for row in text.splitlines()]


def ids_in(sdk, file_id):
    """Sorted, and with any repeats."""
    return sorted(row["custom_id"] for row in rows(sdk, file_id))


def ids_of(requests):
    return sorted(each["custom_id"] for each in requests)


def settled(sdk, response, seconds=120):
    """A background response, once it has ended."""

    def look():
        found = sdk.responses.retrieve(response.id)
        return found.status not in ("queued", "in_progress") and found

    return wait_until(look, seconds)


class Answers:
    """Answers each request with its `user`, but only so many until more are allowed."""

    def __init__(self, allowed=10**6):
        self.allowed = allowed
        self.asked = []
        self.answered = Counter()
        self.running = self.most = 0

    async def __call__(self, request):
        user = (await request.json()).get("user")
        self.asked.append(user)
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            while self.answered.total() >= self.allowed:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
        finally:
            self.running -= 1
        self.answered[user] += 1
        message = {"content": f"</think>Answer {user}"}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
        reply = {"id": "chatcmpl-1", "created": 1, "model": "omni", "usage": usage}
        return web.json_response(reply | {"choices": [choice]})

    def allow(self, more=10**6):
        self.allowed += more
