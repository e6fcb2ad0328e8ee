"""Tiny probes for what a vLLM server does not list. A probe that fails reveals nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.backends.base import Discovery, Model
from gateway.backends.vllm.http import Connection
from gateway.backends.vllm.media_probes import reveal_media
from gateway.backends.vllm.metrics import read_prefix_caching
from gateway.backends.vllm.prober import HELLO, PROBE_S, Prober, tokens_in
from gateway.backends.vllm.refusals import lesson_from
from gateway.backends.vllm.vocabulary import Vocabulary
from gateway.chat.request import Json
from gateway.config import versions
from gateway.config.traits import Traits
from gateway.errors import BackendError
from gateway.models import FAMILIES, family_named_by
from gateway.models.omni import Omni

DISCOVERY_S = 30
_OMNI_AUDIO_TAG, _OMNI_AUDIO_TOKEN = "<so_embedding>", 27


async def reveal(
    connection: Connection, vocabulary: Vocabulary, model: Model, written: Traits
) -> Discovery:
    prober = Prober(connection, model.id)
    name = written.family or family_named_by(model.root, model.id)
    name = name or await _family_by_vocabulary(prober)
    family, version = FAMILIES[name or "generic"], await _version(connection)
    found: Json = {"family": name, "max_model_len": model.max_model_len, **_implied_by(version)}
    prints_lists = False

    async def find(key: str, probe: Callable[[Prober], Awaitable[bool | None]]) -> None:
        if getattr(written, key) is None:
            found[key] = await probe(prober)

    async def find_parsers() -> None:
        if family.opens_thought or name is None:
            await find("reasoning_parser", _has_reasoning_parser)
        await find("tool_parser", _has_tool_parser)
        parsers = written.over(Traits.model_validate(found))
        # Only for families whose raw text we know how to read.
        may_parse = parsers.reasoning_parser or parsers.tool_parser is not False
        if version and family.opens_thought and may_parse:
            await find("raw_tokens", lambda _: vocabulary.works())

    async def find_template() -> None:
        nonlocal prints_lists
        await find("thinking", _thinks_by_default)
        with suppress(BackendError):
            found["prefix_caching"] = read_prefix_caching(await connection.metrics(PROBE_S) or b"")
        if family.kinds:
            await find("request_media_kwargs", _takes_media_kwargs)
        if version and not written.family and name == Omni.name:
            prints_lists = bool(await template_prints_lists(prober))

    async def find_media() -> None:
        media = await reveal_media(prober, family, written)
        found.update(media.model_dump(exclude_defaults=True))

    try:
        async with asyncio.timeout(DISCOVERY_S):
            await asyncio.gather(find_parsers(), find_template(), find_media())
    except TimeoutError:
        prober.complete = False
    return Discovery(Traits.model_validate(found), version, prints_lists, prober.complete)


async def _version(connection: Connection) -> str | None:
    with suppress(BackendError):
        reply = await connection.call(f"{connection.root}/version", None, PROBE_S)
        if isinstance(version := reply.get("version"), str) and version.isprintable():
            return version[:40]
    return None


def _implied_by(text: str | None) -> Json:
    version = versions.parse_version(text or "")
    implied: Json = {}
    if version and version < versions.THINKING_BUDGET:
        implied["thinking_budget"] = False  # it would ignore the field without a word
    if version and version < versions.DECODED_CAP:
        implied["max_decoded_bytes"] = 0
    return implied


async def _family_by_vocabulary(prober: Prober) -> str | None:
    """Omni's audio placeholder is one token, whatever name the model is served under."""
    reply = await prober.tokenize(prompt=_OMNI_AUDIO_TAG, add_special_tokens=False)
    return Omni.name if tokens_in(reply) == [_OMNI_AUDIO_TOKEN] else None


async def template_prints_lists(prober: Prober) -> bool | None:
    """vLLM hands Omni's template every message as parts, and it unpacks only some roles'."""
    reply = await prober.tokenize(messages=[{"role": "system", "content": "Hi"}, *HELLO])
    prompt = await prober.text_of(tokens_in(reply))
    return "'text': 'Hi'" in prompt if prompt else None


async def _thinks_by_default(prober: Prober) -> bool | None:
    """The prompt with no switch is one of the prompts with one."""
    usual, on, off = [
        tokens_in(await prober.tokenize(messages=HELLO, chat_template_kwargs=kwargs))
        for kwargs in ({}, {"enable_thinking": True}, {"enable_thinking": False})
    ]
    return usual == on if on and off and on != off and usual in (on, off) else None


async def _has_tool_parser(prober: Prober) -> bool | None:
    tools = [{"type": "function", "function": {"name": "wave"}}]
    reply = await prober.chat(max_tokens=1, tools=tools)
    return (lesson_from(reply) or Traits()).tool_parser if isinstance(reply, BackendError) else True


async def _has_reasoning_parser(prober: Prober) -> bool | None:
    reply = await prober.chat(max_tokens=4, chat_template_kwargs={"enable_thinking": True})
    if isinstance(reply, BackendError):
        return None
    with suppress(LookupError, TypeError, AttributeError):
        choice = reply["choices"][0]
        message, content = choice["message"], choice["message"].get("content") or ""
        if message.get("reasoning") or message.get("reasoning_content"):
            return True
        if not content and choice["finish_reason"] == "length":
            return None  # nothing but special tokens, as from a faulty kernel
        # Without a parser the content is the thought: cut short, or with its closing tag.
        return not (content and (choice["finish_reason"] == "length" or "</think>" in content))
    return None


async def _takes_media_kwargs(prober: Prober) -> bool | None:
    video = {"fps": 1000, "num_frames": 2}
    reply = await prober.tokenize(messages=HELLO, media_io_kwargs={"video": video})
    if isinstance(reply, BackendError):
        return (lesson_from(reply) or Traits()).request_media_kwargs
    return True
