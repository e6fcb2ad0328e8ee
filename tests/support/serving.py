"""Run servers on loopback for the length of a test."""

import asyncio
import json
import socket
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web
from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families
from urllib3 import PoolManager, encode_multipart_formdata

from gateway.cli.serve import address_of, listen
from gateway.config.settings import Settings
from gateway.server.process import Server

ACCEPT_STEPS = 8  # of the event loop, for an accepted connection to reach its handler
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, seconds=30, pause_s=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Reply:
    status: int
    headers: dict
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def events(self):
        *events, done = [e.removeprefix(b"data: ") for e in self.data.split(b"\n\n") if e]
        assert done == b"[DONE]"
        return [json.loads(event) for event in events]

    @property
    def named_events(self):
        """Of a stream whose events each have a name, and which has no [DONE]."""
        events = []
        for block in filter(None, self.data.split(b"\n\n")):
            if not block.startswith(b":"):
                name, data = block.split(b"\n")
                events.append(json.loads(data.removeprefix(b"data: ")))
                assert name.decode() == f"event: {events[-1]['type']}"
        return events

    @property
    def error(self):
        """The status, code and param."""
        error = self.json["error"]
        return self.status, error["code"], error["param"]

    @property
    def notes(self):
        assert self.status == 200, self.data
        body = self.json
        return " ".join(body.get("gateway", body)["notes"])


def refusal(reply):
    """The message of the 400, which names the part at fault."""
    assert reply.status == 400, reply.data
    error = reply.json["error"]
    assert error["message"].startswith(error["param"])
    return error["message"]


class Client:
    def __init__(self, url, key=None):
        self.url = url
        self._headers = {"authorization": f"Bearer {key}"} if key else {}

    def with_key(self, key):
        return Client(self.url, key)

    def send(self, path, body=None, headers=None, method=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"content-type": "application/json"} | self._headers | (headers or {})
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            response = _DIRECT.open(request, timeout=600)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Reply(response.status, response.headers, response.read())

    def form(self, path, *fields, headers=None):
        """Each field is a name with text, or with a file's name and bytes."""
        body, kind = encode_multipart_formdata(fields)
        return self.upload(path, body, {"content-type": kind} | (headers or {}))

    def upload(self, path, body, headers):
        """Not urllib, whose `Connection: close` lets an early refusal break the pipe."""
        with PoolManager(retries=False, timeout=600) as pool:
            response = pool.request(
                "POST", self.url + path, body=body, headers=self._headers | headers
            )
        return Reply(response.status, response.headers, response.data)

    def refusal(self, *messages, **fields):
        return refusal(self.chat(*messages, **fields))

    def answers(self, path):
        try:
            return self.send(path).status == 200
        except OSError:
            return False

    def chat(self, *messages, path="/v1/chat/completions", **fields):
        messages = list(messages) or [{"role": "user", "content": "Hi"}]
        return self.send(path, {"messages": messages, **fields})

    def plan(self, *messages, **fields):
        return self.chat(*messages, path="/v1/gateway/plan", **fields)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.send("/metrics").data.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"omni_gateway_{name}" and labels.items() <= sample.labels.items()
        )

    def sdk(self, key="any", kind=OpenAI):
        """It checks each reply and event against its own types."""
        return kind(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True
        )


@contextmanager
def running_gateway(**config):
    """Returns once it has had a first look at every backend."""
    # The aligner would load a model. A test that wants it says so.
    media = config.get("media", {})
    config["media"] = media | {"speech": {"align": False} | media.get("speech", {})}
    settings = Settings.model_validate({"telemetry": {"request_log": False}} | config)
    with listen("127.0.0.1", 0, settings.server.stall_s) as listener:
        server = Server(settings)
        client = Client(address_of(listener))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive(), 300)  # may load litellm
            fleet = server.runtime.services.fleet
            wait_until(lambda: all(upstream.checked.is_set() for upstream in fleet.upstreams))
            yield client
        finally:
            server.stop()
            thread.join()


class WebServer:
    """An aiohttp application in a thread, which can stop and come back on the same port."""

    def __init__(self, routes):
        self._routes = routes
        self.port = 0
        self._thread = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port), backlog=2048)
        self.port = listener.getsockname()[1]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),))
        self._thread.start()
        return self

    def stop(self):
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._thread = None

    async def _serve(self, listener):
        app = web.Application(client_max_size=2**30)
        app.add_routes(self._routes)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        await asyncio.to_thread(self._stopping.wait)
        # asyncio leaves open a connection that it is still accepting when its server closes.
        asyncio.get_running_loop().remove_reader(listener)
        for _ in range(ACCEPT_STEPS):
            await asyncio.sleep(0)
        await runner.cleanup()
