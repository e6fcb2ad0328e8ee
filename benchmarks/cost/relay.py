"""A bare Python proxy: uvicorn and aiohttp, passing bytes unread.

Usage: python -m benchmarks.cost.relay PORT BACKEND_URL
"""

import sys
from functools import cache

import aiohttp
import uvicorn
from starlette.requests import Request
from starlette.types import Receive, Scope, Send


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(sys.argv[2], connector=aiohttp.TCPConnector(limit=0))


async def relay(scope: Scope, receive: Receive, send: Send) -> None:
    body = await Request(scope, receive).body()
    async with session().request(scope["method"], scope["path"], data=body) as reply:
        headers = [(b"content-type", reply.content_type.encode())]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        async for data in reply.content.iter_any():
            await send({"type": "http.response.body", "body": data, "more_body": True})
    await send({"type": "http.response.body"})


if __name__ == "__main__":
    uvicorn.run(relay, port=int(sys.argv[1]), lifespan="off", access_log=False)
