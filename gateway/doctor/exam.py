"""The checks, in the order in which they are shown."""

import uuid
from collections.abc import AsyncIterator

from gateway.backends.trial import try_out
from gateway.backends.vllm.backend import VllmBackend
from gateway.backends.vllm.discovery import template_prints_lists
from gateway.backends.vllm.media_probes import has_audio_extra
from gateway.config.settings import BackendSettings
from gateway.config.traits import Traits
from gateway.doctor import clips, findings
from gateway.doctor.findings import Finding, either
from gateway.doctor.patient import Patient
from gateway.errors import BackendError, GarbageError, GatewayError
from gateway.fit.capabilities import resolve
from gateway.fleet.member import Member

PROBE_S = 30
ANSWER_TOKENS = 64
_READ_THE_LOG = "Read the server's log."


def unreachable(member: Member) -> Finding:
    fix = "Check url and api_key, and that vLLM has finished loading."
    hosted = not isinstance(member.backend, VllmBackend)
    return Finding("server", "fault", member.fault or "", "" if hosted else fix)


async def examine(patient: Patient, entry: BackendSettings) -> AsyncIterator[Finding]:
    member = patient.member
    if not member.up:
        yield unreachable(member)
        return
    if isinstance(member.backend, VllmBackend):
        async for finding in _server(member, member.backend, entry):
            yield finding
    yield (output := await _output(member))
    if output.verdict != "ok":
        return
    for finding in await _token_counts(patient):
        yield finding
    if member.capabilities.limits["video"]:
        for finding in await _clip(patient):
            yield finding


async def _server(
    member: Member, backend: VllmBackend, entry: BackendSettings
) -> AsyncIterator[Finding]:
    # Unlike the gateway, this probes the written keys too.
    model = member.models[0]
    found = await backend.reveal(model, Traits())
    if found.traits.family is None and (family := member.beliefs.traits.family):
        found = await backend.reveal(model, Traits(family=family))
    actual, prober = found.traits, backend.prober(model.id, PROBE_S)
    real = resolve(member.name, actual)
    yield Finding("server", "ok", f"vLLM {found.version or '(unknown)'}, serving {model.id}.")
    yield Finding("settings", "ok" if found.complete else "unknown", findings.settings_of(actual))
    for finding in findings.differences(entry, entry.preset, actual):
        yield finding
    for finding in findings.parsers(actual, found.version):
        yield finding
    if "audio" in real.family.kinds:
        extra = await has_audio_extra(prober)
        if extra is not None or real.limits["audio"]:
            fix = "On the server, run: pip install 'vllm[audio]'"
            yield either("audio extra", extra, "It reads audio.", "It cannot read audio.", fix)
    if real.limits["video"]:
        yield either(
            "request kwargs",
            actual.request_media_kwargs,
            "Accepted, so pruned frames keep their true times.",
            "Refused, so video goes as an MP4 with no still frame pruned.",
            "Start vLLM with --trust-request-mm-kwargs",
        )
    lists = await template_prints_lists(prober)
    yield either(
        "chat template",
        None if lists is None else not lists,
        "System text reaches the model as it is.",
        "The model reads system and assistant text as a Python list.",
        "Start vLLM with --chat-template-content-format string",
    )
    if kind := next((kind for kind, limit in real.limits.items() if limit), None):
        yield findings.local_media(await prober.show(kind, f"file:///{uuid.uuid4().hex}"))


async def _output(member: Member) -> Finding:
    try:
        await try_out(member.backend, member.models[0].id, member.capabilities)
    except GarbageError:
        fix = "Use another build of vLLM, or another --moe-backend. A Marlin kernel has done this."
        return Finding("output", "fault", "The model writes runs of UNK tokens.", fix)
    except BackendError as error:
        return Finding("output", "fault", error.message, _READ_THE_LOG)
    return Finding("output", "ok", "A short reply has no run of UNK tokens.")


async def _token_counts(patient: Patient) -> list[Finding]:
    makers = {"image": clips.image, "video": clips.video, "audio": clips.audio}
    known, found, bare = patient.member.capabilities, [], None
    for kind in (kind for kind, limit in known.limits.items() if limit):
        try:
            bare = bare or await patient.ask("Hi", max_tokens=1)
            answer = await patient.ask("Hi", makers[kind](), max_tokens=1)
        except GatewayError as error:
            found.append(Finding(f"{kind} tokens", "fault", error.message, _READ_THE_LOG))
            continue
        planned, grown = answer.report.media_tokens, answer.prompt_tokens - bare.prompt_tokens
        found.append(findings.token_count(kind, planned, grown, exact=known.family.exact_tokens))
    return found


async def _clip(patient: Patient) -> list[Finding]:
    video, seen, right = clips.video(), {}, {}
    for name, prune in (("unpruned", False), ("pruned", True)):
        wishes = {"video": {"prune": prune}}
        try:
            answer = await patient.ask(
                clips.QUESTION, video, max_tokens=ANSWER_TOKENS, gateway=wishes
            )
        except GatewayError as error:
            return [Finding(f"clip, {name}", "fault", error.message, _READ_THE_LOG)]
        right[name] = clips.is_right(answer.text)
        as_mp4 = prune and patient.member.capabilities.needs_mp4(first=True)
        seen[name] = (
            f"A circle appears at {clips.EVENT_S} s. From {answer.report.media_tokens} tokens"
            f"{' (an MP4, which cannot be pruned)' * as_mp4}, the model says: {answer.text[:300]!r}"
        )
    found = [Finding(f"clip, {name}", "ok" if right[name] else "note", seen[name]) for name in seen]
    if right["unpruned"] and not right["pruned"]:
        fix = "Set media.video.prune to false."
        found[1] = Finding("clip, pruned", "fault", seen["pruned"], fix)
    return found
