"""The memory and time that a 2 GB file takes to upload: in parts, and as one request."""

import asyncio
import hashlib
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openai import OpenAI
from openai.types import FileObject

from benchmarks.cost.bench import Bench
from benchmarks.cost.figures import Figure
from benchmarks.cost.servers import KEY, RunningServer, gateway
from tests.support.serving import Client

MIB = 1024 * 1024
FILE_MIB, PART_MIB, AT_ONCE = 2048, 64, 4
Uploader = Callable[[OpenAI, Path, str], FileObject]  # given the file's MD5


async def uploads(bench: Bench) -> list[Figure]:
    size_mib = bench.scaled(FILE_MIB)
    work = f"A {size_mib:,} MiB upload"
    figures = [
        Figure(f"{work}, memory added to all processes", "peak MB"),
        Figure(f"{work}, until the file is ready", "s"),
        Figure(f"{work}, gateway's CPU", "s"),
        Figure(f"{work}, slowest health check meanwhile", "ms"),
    ]
    uploaders = {"parts": _in_parts, f"{AT_ONCE} parts at once": _in_parallel, "/v1/files": _whole}
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.bin"), Path(folder, "small.bin")
        large_md5, small_md5 = _write(large, size_mib), _write(small, 1)
        for _ in range(bench.runs):
            for name, upload in uploaders.items():
                with gateway(bench.backend.url) as server, Client(server.url).sdk(KEY) as sdk:
                    upload(sdk, small, small_md5)  # which starts the worker that probes
                    values = await _measure(server, sdk, upload, large, large_md5)
                for figure, value in zip(figures, values, strict=True):
                    figure.add(name, value)
    return figures


async def _measure(
    server: RunningServer, sdk: OpenAI, upload: Uploader, path: Path, md5: str
) -> tuple[float, float, float, float]:
    tree, client, slowest_s = server.tree, Client(server.url), 0.0
    tree.forget_peaks()
    before_mb, before_cpu_s, began = tree.resident_mb(), tree.cpu_s(), time.monotonic()
    sending = asyncio.create_task(asyncio.to_thread(upload, sdk, path, md5))
    while not sending.done():
        asked = time.monotonic()
        client.send("/health")
        slowest_s = max(slowest_s, time.monotonic() - asked)
        await asyncio.wait([sending], timeout=0.02)
    took_s, cpu_s = time.monotonic() - began, tree.cpu_s() - before_cpu_s
    added_mb = sum(tree.peaks_mb()) - before_mb
    _check_content(sdk, sending.result().id, md5)
    return added_mb, took_s, cpu_s, 1000 * slowest_s


def _in_parts(sdk: OpenAI, path: Path, md5: str) -> FileObject:
    done = sdk.uploads.upload_file_chunked(file=path, mime_type="", purpose="user_data", md5=md5)
    assert done.file, "a completed upload has one"
    return done.file


def _in_parallel(sdk: OpenAI, path: Path, md5: str) -> FileObject:
    size, part_bytes = path.stat().st_size, PART_MIB * MIB
    made = sdk.uploads.create(bytes=size, filename=path.name, mime_type="", purpose="user_data")

    def send(offset: int) -> str:
        with path.open("rb") as file:
            file.seek(offset)
            return sdk.uploads.parts.create(made.id, data=file.read(part_bytes)).id

    with ThreadPoolExecutor(AT_ONCE) as threads:
        part_ids = list(threads.map(send, range(0, size, part_bytes)))
    done = sdk.uploads.complete(made.id, part_ids=part_ids, md5=md5)
    assert done.file, "a completed upload has one"
    return done.file


def _whole(sdk: OpenAI, path: Path, _: str) -> FileObject:
    with path.open("rb") as file:
        return sdk.files.create(file=file, purpose="user_data")


def _write(path: Path, size_mib: int) -> str:
    """Write a file of noise, so that nothing is decoded after its upload. Return its MD5."""
    noise, md5 = random.Random(size_mib), hashlib.md5()
    with path.open("wb") as file:
        for _ in range(size_mib):
            file.write(block := noise.randbytes(MIB))
            md5.update(block)
    return md5.hexdigest()


def _check_content(sdk: OpenAI, file_id: str, expected: str) -> None:
    md5 = hashlib.md5()
    with sdk.files.with_streaming_response.content(file_id) as reply:
        for block in reply.iter_bytes():
            md5.update(block)
    if md5.hexdigest() != expected:
        raise SystemExit(f"{file_id} is not the file that was uploaded")
