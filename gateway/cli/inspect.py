"""`inspect`: what the model would get from a file, worked out with no backend."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.backends.base import Model
from gateway.cli.terminal import printable, with_file_name
from gateway.config.backends import BackendSettings
from gateway.config.capabilities import PartialCapabilities
from gateway.config.media import MediaSettings
from gateway.config.profiles import profile_named
from gateway.config.settings import Settings
from gateway.core.context import RequestContext
from gateway.core.errors import ConfigError, GatewayError, InvalidRequestError
from gateway.core.options import GatewayOptions
from gateway.core.request import Json, Media, Request
from gateway.engine.interface import user_request
from gateway.engine.preview import Preview
from gateway.formats.fields import validated
from gateway.formats.parts import MAX_NAME
from gateway.formats.plan import plan_body
from gateway.media.files import hash_file
from gateway.media.sheet import draw_sheet
from gateway.planning.plan import Plan
from gateway.routing.fleet import create_upstream
from gateway.runtime.standalone import standalone
from gateway.workers.workspace import Workspace

_OMNI = PartialCapabilities(family="nemotron-omni", max_model_len=262_144)
_PART = "messages[0].content[0]"  # as in the plan of a request that held only this file


def run(
    file: Path,
    options: Json,
    settings: Settings | None,
    profile: str | None,
    sheet: Path | None,
    *,
    as_json: bool,
) -> None:
    """Print the plan for one file. `options` is what a request's `gateway` field would hold."""
    media = settings.media if settings else MediaSettings()
    settings = Settings(backends=[_backend(settings, profile)], media=media)
    if sheet and sheet.resolve() == file.resolve():
        raise ConfigError("--sheet would overwrite the file itself; give it another name")
    with TemporaryDirectory(prefix="omni-gateway-") as folder:
        try:
            preview = asyncio.run(_plan(_request(file, options), settings, Workspace(Path(folder))))
        except GatewayError as error:
            message = with_file_name(error.message, _PART, str(file))
            raise InvalidRequestError(printable(message)) from None
        body = plan_body(preview)
        print(json.dumps(body, indent=2) if as_json else printable(_report(str(file), body)))
        if sheet:
            _write_sheet(sheet, file.name, preview.plan, body, media.max_pixels)


def _backend(settings: Settings | None, profile: str | None) -> BackendSettings:
    """Return the backend to plan for, with Omni's capabilities wherever nothing says otherwise."""
    name, known = "omni", PartialCapabilities()
    if profile:
        name, known = profile, profile_named(profile).backend
    elif settings and settings.backends:
        first = settings.backends[0]
        name, known = first.label, first.over(first.preset)
    # Unvalidated, since it has no URL: nothing is sent to it.
    return BackendSettings.model_construct(url="", name=name, **dict(known.over(_OMNI)))


def _request(file: Path, options: Json) -> Request:
    defaults = validated(GatewayOptions, options, "gateway")
    if not file.is_file():
        raise InvalidRequestError(f"Cannot read {file}: it is not a file.")
    try:
        part = Media(_PART, hash_file(file.resolve()), name=printable(file.name)[-MAX_NAME:])
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {file}: {error.strerror}.") from None
    return replace(user_request(part), options=defaults)


async def _plan(request: Request, settings: Settings, workspace: Workspace) -> Preview:
    upstream = create_upstream(settings.backends[0], settings)
    upstream.models, upstream.up = [Model(upstream.name)], True  # in place of a health check
    async with standalone(upstream, settings) as generator:
        return await generator.plan(request, RequestContext("inspect", workspace))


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
        count = len(entry["pages"])
        return f"the text of {count} pages" if count > 1 else "as text"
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
    sheet = draw_sheet(printable(title), [planned.spec for planned in plan.parts], max_pixels)
    if sheet is None:
        raise InvalidRequestError("No sheet was written: the model would get no pictures.")
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"Cannot write {path}: {error}. Try a name in .png.") from None
