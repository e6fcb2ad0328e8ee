"""`inspect`: what the model would get from a file, worked out with no backend."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.api.formats.plan import plan_body
from gateway.chat.decode import decode_chat
from gateway.chat.request import ChatRequest, Json
from gateway.cli.terminal import printable
from gateway.config.profiles import profile_named
from gateway.config.settings import CacheSettings, MediaSettings, Settings
from gateway.config.traits import Traits
from gateway.errors import ConfigError, GatewayError, InvalidRequestError
from gateway.fit.capabilities import Capabilities, resolve
from gateway.fit.plan import Plan, make_plan
from gateway.fit.scan import orders_for
from gateway.fit.speech import unheard_by, with_estimates
from gateway.media.files import stored
from gateway.media.service import MediaService
from gateway.media.sheet import draw_sheet
from gateway.media.workspace import Workspace

_OMNI = Traits(family="nemotron-omni", max_model_len=262_144)
_PART = "messages[0].content[0]"
_NO_CACHE = CacheSettings(memory_bytes=0, disk_bytes=0)


def run(
    file: Path,
    wishes: Json,
    settings: Settings | None,
    profile: str | None,
    sheet: Path | None,
    *,
    as_json: bool,
) -> None:
    backend = _backend(settings, profile)
    limits = (settings.media if settings else MediaSettings()).model_copy(
        update={"cache": _NO_CACHE}
    )
    if sheet and sheet.resolve() == file.resolve():
        raise ConfigError("--sheet would overwrite the file itself; give it another name")
    with TemporaryDirectory(prefix="omni-gateway-") as folder:
        try:
            request = _request(file, wishes)
            plan = asyncio.run(_plan(request, backend, limits, Workspace(Path(folder))))
        except GatewayError as error:
            raise InvalidRequestError(printable(error.message.replace(_PART, str(file)))) from None
        body = plan_body(plan)
        print(json.dumps(body, indent=2) if as_json else printable(_report(str(file), body)))
        if sheet:
            _write_sheet(sheet, file.name, plan, body, limits.max_pixels)


def _backend(settings: Settings | None, profile: str | None) -> Capabilities:
    if profile:
        return resolve(profile, profile_named(profile).backend.over(_OMNI))
    if settings and settings.backends:
        first = settings.backends[0]
        return resolve(first.label, first.over(first.preset).over(_OMNI))
    return resolve("omni", _OMNI)


def _request(file: Path, wishes: Json) -> ChatRequest:
    part = {"type": "file", "file": {"filename": printable(file.name), "file_data": ""}}
    body = {"messages": [{"role": "user", "content": [part]}], "gateway": wishes}
    request = decode_chat(json.dumps(body).encode(), 2**20)
    if not file.is_file():
        raise InvalidRequestError(f"Cannot read {file}: it is not a file.")
    try:
        request.media = [replace(request.media[0], source=stored(file.resolve()))]
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {file}: {error.strerror}.") from None
    return request


async def _plan(
    request: ChatRequest, backend: Capabilities, settings: MediaSettings, workspace: Workspace
) -> Plan:
    async with aclosing(MediaService(settings)) as media:
        probed = await media.probe(request.media, workspace)
        orders = orders_for(probed, request.wishes.video, settings.video, [backend])
        items = await media.analyse(probed, orders, request, workspace)
    if settings.speech.transcribe and backend.limits["audio"]:
        items = with_estimates(items, unheard_by([backend], request, items))
    return make_plan(request, probed, items, backend)


def _report(name: str, body: Json) -> str:
    entries = body["media"] + body["text"]
    lines = [f"{name}, as backend {body['backend']!r} would get it:", ""]
    for entry in entries:
        lines.append(f"  {entry['kind']:<6}{entry['tokens']:>9,} tokens  {_summary(entry)}")
    exact = body["tokens_exact"] and not body["text"]
    total = sum(entry["tokens"] for entry in entries)
    lines.append(f"  {'total':<6}{total:>9,} tokens{'' if exact else '  (estimated)'}")
    for entry in entries:
        if times := entry.get("timestamps_s"):
            lines += ["", "Frames at " + ", ".join(f"{time:g}" for time in times) + " s"]
    notes = [f"note: {note.removeprefix(f'{_PART}: ')}" for note in body["notes"]]
    return "\n".join(lines + [""] * bool(notes) + notes)


def _summary(entry: Json) -> str:
    if entry["kind"] == "audio":
        return f"{entry['duration_s']:.1f} s, 16 kHz mono"
    if entry["kind"] == "text":
        return f"the text layer of {len(entry['pages'])} pages" if entry["pages"] else "as text"
    size = f"{entry['width']}x{entry['height']}"
    if entry["kind"] == "image":
        return f"page {entry['page']}, {size}" if "page" in entry else size
    return (
        f"{len(entry['timestamps_s'])} of {entry['scanned_frames']} frames scanned "
        f"(one every {entry['scan_interval_s']:g} s), {size}"
    )


def _write_sheet(path: Path, name: str, plan: Plan, body: Json, max_pixels: int) -> None:
    first = body["media"][0] if body["media"] else {}
    frames = f"{_summary(first)}, " if first.get("kind") == "video" else ""
    title = f"{name}: {frames}{plan.media_tokens:,} media tokens"
    sheet = draw_sheet(printable(title), [piece.form for piece in plan.pieces], max_pixels)
    if sheet is None:
        raise InvalidRequestError("No sheet was written: the model would get no pictures.")
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"Cannot write {path}: {error}. Try a name in .png.") from None
