"""S3 on loopback: moto for the quick tests, behind a front that counts requests and can fail."""

import asyncio
import os
import uuid
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import pytest
from aiohttp import web

from tests.support.serving import WebServer

KEY_ID, SECRET = "test-key-id", "test-secret-access-key"


@cache
def _moto():
    from moto.moto_server.werkzeug_app import create_backend_app

    return create_backend_app("s3")


def s3_error(status, code):
    """A refusal that quotes the key id, as some of S3's do."""
    body = f"<Error><Code>{code}</Code><AWSAccessKeyId>{KEY_ID}</AWSAccessKeyId></Error>"
    return web.Response(status=status, text=body, content_type="application/xml")


async def hang(*_):
    await asyncio.Event().wait()


class MotoServer(WebServer):
    """Serves one request at a time, so a conditional write is atomic, as it is on S3.

    `fault`, if set, answers in its place: `await fault(request, serve)`.
    """

    def __init__(self):
        super().__init__([web.route("*", "/{path:.*}", self._handle)])
        self.requests = []  # each one's method, and its path with the query
        self.fault = None

    def fill(self, bucket, objects):
        """Put many objects, far sooner than requests could."""
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        for key, data in objects.items():
            s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket, key, data)

    async def _handle(self, request):
        self.requests.append((request.method, request.raw_path))
        if f"Credential={KEY_ID}/" not in request.headers.get("authorization", ""):
            return s3_error(403, "InvalidAccessKeyId")
        await request.read()
        return await (self.fault(request, self._answer) if self.fault else self._answer(request))

    async def _answer(self, request):
        sent = {"headers": list(request.headers.items()), "data": await request.read()}
        with _moto().test_client().open(request.raw_path, method=request.method, **sent) as reply:
            return web.Response(
                status=reply.status_code, headers=list(reply.headers), body=reply.data
            )


@dataclass
class TestBucket:
    """A bucket of one test's own, with a client that is not the gateway's."""

    __test__ = False
    server: object
    name: str
    client: object

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def sizes(self):
        """The size of every object, by its key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {each["Key"]: each["Size"] for page in pages for each in page.get("Contents", ())}


def make_bucket(server, monkeypatch):
    """Yield a new bucket, and point this process and its children at its server, and only there."""
    import boto3
    from botocore.config import Config

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=server.url,
        aws_access_key_id=KEY_ID,
        aws_secret_access_key=SECRET,
        config=Config(request_checksum_calculation="when_required"),
    )
    with closing(client):
        client.create_bucket(Bucket=(name := f"test-{uuid.uuid4().hex}"))
        yield TestBucket(server, name, client)


@pytest.fixture
def s3_server():
    server = MotoServer().start()
    yield server
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty bucket, which the AWS_* variables lead to. `bucket.client` can make others."""
    yield from make_bucket(s3_server, monkeypatch)
