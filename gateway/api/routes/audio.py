"""Transcription."""

import re
from contextlib import aclosing
from dataclasses import asdict, replace

from gateway.access.keys import may_use, model_for
from gateway.api.body import read_form
from gateway.api.call import Call
from gateway.api.formats.transcripts import continuation, joined, srt, verbose_segments, vtt
from gateway.api.formats.wire import sse
from gateway.chat.request import MediaPart
from gateway.chat.wishes import Clip
from gateway.errors import InvalidRequestError, MediaError, blaming
from gateway.fit.speech import Segment
from gateway.fleet.member import Member
from gateway.speech.order import Order, decode_order
from gateway.speech.transcriber import Recording, hearing

# Voice clients often have one of OpenAI's names built in.
_OPENAI_NAME = re.compile(r"whisper-1|gpt-[\w.-]*transcribe[\w-]*")


async def read_order(call: Call) -> Order:
    return decode_order(await read_form(call, call.exchange.workspace, ("prompt",)))


async def transcribe(call: Call, order: Order) -> None:
    exchange, segments = call.exchange, list[Segment]()
    notes = exchange.report.notes = list(order.notes)
    model, pool = await _listeners(call, order.dictation.model, notes)
    dictation = replace(order.dictation, model=model)
    with call.kept_alive(lambda: _delta(""), streamed=order.stream):
        recording = await _recording(call, order)
        heard = call.services.pipeline.transcriber.segments(recording, dictation, pool, exchange)
        async with aclosing(heard):
            async for segment in heard:
                if order.stream:
                    await call.stream(_delta(continuation(segments, segment.text)))
                segments.append(segment)
    if not segments:
        notes.append("No speech was heard.")
    await _finish(call, order, segments, recording.start_s + recording.sound.duration_s)


async def _listeners(
    call: Call, asked: str | None, notes: list[str]
) -> tuple[str | None, list[Member]]:
    fleet, key, model = call.services.fleet, call.exchange.key, asked
    served = await fleet.models()
    if asked not in served and (asked is None or _OPENAI_NAME.fullmatch(asked)):
        ears = sorted(hearing(fleet.members), key=lambda m: (not m.up, m.fallback))
        names = [name for member in ears if member.models for name in member.names]
        names += [alias.name for alias in fleet.aliases.values() if alias.model in names]
        model = next((name for name in names if may_use(key, name)), None)
        if asked and model:
            notes.append(f"{asked[:100]} is not served here, so {model} was used.")
    model = named = model_for(key, model)
    if alias := fleet.aliases.get(model or ""):
        model = alias.model
    if not hearing(pool := await fleet.pool(model)):
        raise InvalidRequestError(
            "No backend of this model takes audio. Use another model, or run omni-gateway doctor.",
            "model",
        )
    call.exchange.record.model = named or pool[0].names[0]
    return model, pool


async def _recording(call: Call, order: Order) -> Recording:
    media, workspace, upload = call.services.media, call.exchange.workspace, order.upload
    part = MediaPart(0, 0, "audio", upload.file, old=False, label="file")
    stage = call.exchange.record.stage
    with stage("probe"):
        (probed,) = await media.probe([part], workspace)
    with stage("analyse"), blaming(part.param):
        if probed.kind != "audio":
            raise MediaError(f"This {probed.kind} has no sound that can be decoded.")
        sound = await media.sound(upload.file, Clip(), None, workspace.new_path())
    call.exchange.report.notes += [f"file: {note}" for note in sound.notes]
    # Subtitles run on the picture's clock, and a video's sound may start later.
    start_s = probed.headers.picture_start_s
    return Recording(part, sound, 0 if start_s is None else max(0, sound.origin_s - start_s))


def _delta(text: str) -> bytes:
    return sse({"type": "transcript.text.delta", "delta": text})


async def _finish(call: Call, order: Order, segments: list[Segment], duration_s: float) -> None:
    body = {"text": joined(segments), "gateway": asdict(call.exchange.report)}
    usage = {"usage": {"type": "duration", "seconds": round(duration_s, 3)}}
    if order.stream:
        await call.stream(sse({"type": "transcript.text.done"} | body))
    elif order.format == "json":
        call.out.json(body | usage)
    elif order.format == "verbose_json":
        details = {
            "task": "transcribe",
            "language": order.dictation.language or "unknown",
            "duration": round(duration_s, 3),
            "segments": verbose_segments(segments, order.dictation.temperature),
        }
        call.out.json(details | body | usage)
    elif order.format == "vtt":
        call.out.text(vtt(segments), "text/vtt")
    else:
        call.out.text(srt(segments) if order.format == "srt" else f"{body['text']}\n", "text/plain")
