"""Ask one backend for the rest of a cut reply, and give the usage that the whole reply had."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace

from gateway.backends.base import RawReply, TokenCounter, TraceHeaders
from gateway.backends.payload import Payload, Rendered
from gateway.backends.prefill import with_tokens_left
from gateway.backends.vllm.backend import VllmBackend
from gateway.config import versions
from gateway.core.errors import BackendRefusedError
from gateway.core.events import Note, Usage, usage_of
from gateway.core.plain import chunks_of
from gateway.core.principal import Principal
from gateway.core.request import Json, Message, Request, Text
from gateway.engine.parser import reads_raw_text
from gateway.engine.payload import payload_for
from gateway.engine.resumable import CutChoice, completion_prompt, written_choices
from gateway.families.template import THINK_CLOSE, THINK_OPEN, prefill_text
from gateway.parsing.fields import add_note
from gateway.parsing.parser import ChatParser, Parser
from gateway.parsing.resume import ContinuationRewriter, Prefill
from gateway.planning.plan import Plan
from gateway.planning.reply_limit import counted_prompt_tokens
from gateway.routing.upstream import Upstream

ESTIMATE_NOTE = "The usage is partly an estimate: no backend counted the text before the cut."
COMPLETION_TOKENS = 16  # the default of `max_tokens`, in OpenAI's completions and in vLLM's
_HEAD = ("id", "created", "model", "system_fingerprint")


@dataclass
class ChoiceProgress:
    """The tokens of one choice, across its backends."""

    counted: int = 0  # up to where its parser was last restored
    merged: int = 0  # deltas since then that were joined to others before they were parsed


class Continuation:
    """The calls that finish a reply on one backend: one for each choice that has not ended."""

    def __init__(
        self,
        request: Request,
        parser: Parser,
        choices: list[CutChoice],
        progress: list[ChoiceProgress],
        upstream: Upstream,
        plan: Plan,
        rendered: Rendered,
        principal: Principal,
    ) -> None:
        self._request, self._parser, self._choices = request, parser, choices
        self._progress = progress
        self._upstream, self._plan, self._rendered = upstream, plan, rendered
        self._principal = principal
        backend = upstream.backend
        self._vllm_version = backend.version if isinstance(backend, VllmBackend) else None
        self.payload: Json = {}  # as if nothing had been written
        self._payloads: list[Payload] = []  # for each choice
        self._asks = True  # the backend is asked for counts
        self._stub_tokens: int | None = None
        self._tokens: list[int] = []  # of each choice so far
        self._own_tokens: list[int] = []  # that the server puts before each choice's prefill
        self._estimated = False
        self._usages: dict[int, Usage] = {}  # of each call, by its choice
        self.extra_media_tokens = 0  # that this backend is sent, beyond the first one's

    async def prepare(self, *, ask: bool = True) -> None:
        """Write the payloads, and count each choice's text by what it adds to the prompt.

        Where the backend gives no count, or without `ask`, that is an estimate.
        """
        self.payload = (await self._payload(Prefill())).body
        self._payloads = [await self._payload(choice.prefill) for choice in self._choices]
        self._asks = ask
        family, generation = self._plan.backend.family, self._plan.generation
        opened = family.opens_reasoning and generation.thinking and not self._request.prefilled
        one_token = Prefill(f"{THINK_OPEN}\nx" if opened else "x")
        prefills = [Prefill(), one_token, *(choice.prefill for choice in self._choices)]
        base, probe, *counts = await asyncio.gather(*map(self._count_after_stub, prefills))
        # A server may put tokens of its own before a prefill, as llama.cpp does think tags.
        own = max(0, probe - base - 1) if probe and base else 0
        self._stub_tokens = base and base + own
        for choice, count in zip(self._choices, counts, strict=True):
            written, ending = self._parser.written(choice.index), self._parser.ending(choice.index)
            plain = choice.prefill.text and not choice.prefill.reasoning
            self._own_tokens.append(own if plain else 0)
            added = None
            if count and base and not (ending and written.calls):
                added = count - base - self._own_tokens[-1]
            if added is None or (added <= 0 and written.deltas > 1):
                added, self._estimated = self._estimate(choice), True
            if ending == "length":
                limit = self._plan.max_tokens or self.payload.get("max_tokens")
                added = limit or added + bool(choice.prefill.space)
            elif ending:  # with its last white space, and the token that ends the turn
                added += bool(choice.prefill.space) + 1
            self._tokens.append(max(0, added))

    async def check_think_tag(self) -> None:
        """Raise if half of a reasoning would go in tags that are not this model's own."""
        unknown = not self._plan.backend.family.opens_reasoning
        parser = self._parser
        if unknown and any(
            each.prefill.in_reasoning and parser.written(each.index).reasoning
            for each in self._choices
        ):
            tag = {"model": self.payload["model"], "prompt": THINK_CLOSE}
            if (await self._count(tag | {"add_special_tokens": False}) or 1) > 1:
                raise BackendRefusedError("The model does not reason in think tags.")

    async def send(self, headers: TraceHeaders) -> RawReply:
        """Yield the rest of each choice in turn, and then the usage of the whole reply."""
        parser, backend, task = self._parser, self._upstream.backend, self._request.task
        options = self._request.extra.get("stream_options") or {}
        head = {key: parser.extra[key] for key in _HEAD if key in parser.extra}
        for choice in self._choices:
            if parser.ending(index := choice.index):
                continue
            if (body := self._body(choice)) is None:
                yield [head | {"choices": [{"index": index, "finish_reason": "length"}]}]
                continue
            rewriter = self._restore(choice, head)
            raw = self._plan.backend.raw_tokens
            async with aclosing(backend.chat(body, headers, raw=raw, task=task)) as batches:
                async for batch in batches:
                    if isinstance(batch, Note):
                        yield batch
                        continue
                    chunks = rewriter.rewrite(chunks_of(batch))
                    if chunks and rewriter.usage and options.get("continuous_usage_stats"):
                        chunks[-1]["usage"] = self._running_usage(index, rewriter.usage)
                    yield chunks
                    if rewriter.usage and parser.ending(index) and not rewriter.finished:
                        break  # a stop string has ended it
            if not parser.ending(index):
                return
            if rewriter.usage:
                self._usages[index] = rewriter.usage
            else:
                self._tokens[index] += parser.written(index).deltas
                self._estimated = True
        yield [head | {"choices": [], "usage": await self.usage()}]

    async def usage(self) -> Json:
        """Return the `usage` of the whole reply, in which no token of a prefill is the prompt's."""
        plan, usages = self._plan, self._usages
        written = sum(self._tokens) + sum(usage.completion_tokens for usage in usages.values())
        text_tokens = None if usages else await self._count(self.payload)
        if self._estimated or not (usages or text_tokens):
            add_note(self._parser.notes, ESTIMATE_NOTE)
        if not usages:
            prompt = counted_prompt_tokens(plan, text_tokens) if text_tokens else plan.prompt_tokens
            return usage_of(prompt, written)
        index, usage = next(iter(usages.items()))
        whole = self._running_usage(index, usage)
        whole |= usage_of(whole["prompt_tokens"], written)
        if "reasoning_tokens" in (details := usage.reported.get("completion_tokens_details") or {}):
            counts = await asyncio.gather(*map(self._reasoning_tokens, self._choices))
            whole["completion_tokens_details"] = details | {"reasoning_tokens": sum(counts)}
        return whole

    def _running_usage(self, index: int, usage: Usage) -> Json:
        before = self._tokens[index]
        added = before + self._own_tokens[index] + self.extra_media_tokens
        prompt = max(0, usage.prompt_tokens - added)
        whole: Json = usage.reported | usage_of(prompt, before + usage.completion_tokens)
        if usage.cached_tokens > prompt:
            details = usage.reported["prompt_tokens_details"]
            whole["prompt_tokens_details"] = details | {"cached_tokens": prompt}
        return whole

    async def _reasoning_tokens(self, choice: CutChoice) -> int:
        """Count a choice's reasoning anew, since a server's parser misreads a continuation."""
        parser, usage = self._parser, self._usages.get(choice.index, Usage())
        written = parser.written(choice.index)
        total = self._tokens[choice.index] + usage.completion_tokens
        if not isinstance(parser, ChatParser) or not written.complete:
            return usage.reasoning_tokens
        whole = written_choices(self._request, parser, self._plan.backend)[choice.index].prefill
        if whole.in_reasoning or not (whole.has_reasoning or parser.config.starts_in_reasoning):
            return total if whole.in_reasoning else 0
        text = "".join(whole.text.partition(THINK_CLOSE)[:2])
        count = None if whole.reasoning else await self._count_after_stub(Prefill(text))
        if count and self._stub_tokens:
            return min(max(0, count - self._stub_tokens - 1), total)
        size = len(whole.reasoning or text)
        return round(total * size / (len(whole.reasoning) + len(whole.text)))

    async def _count_after_stub(self, prefill: Prefill) -> int | None:
        """Count a prefill after a stub of a conversation, which spares tokenizing the real one."""
        request, plan = self._request, replace(self._plan, parts=[], omitted=[])
        if request.task != "completion":
            own = [Text(prefill_text(request))] * request.prefilled
            messages = [Message("user", (Text("Hi"),)), *(Message("assistant", (t,)) for t in own)]
            request = replace(request, messages=messages, tools=None)
        return await self._count((await self._payload_of(request, plan, prefill)).body)

    async def _payload(self, prefill: Prefill) -> Payload:
        return await self._payload_of(self._request, self._plan, prefill)

    async def _payload_of(self, request: Request, plan: Plan, prefill: Prefill) -> Payload:
        written = prefill if prefill.text or prefill.reasoning else None
        rendered, upstream = self._rendered, self._upstream
        payload = await payload_for(request, plan, rendered, upstream, self._principal, written)
        if request.task == "completion":
            payload.body["prompt"] = f"{completion_prompt(request)}{prefill.text}"
            payload.body.setdefault("max_tokens", COMPLETION_TOKENS)
        return payload

    def _body(self, choice: CutChoice) -> Json | None:
        """Return what is sent for a choice, or None if it has used all its tokens."""
        body = dict(self._payloads[choice.index].body)
        if body.pop("n", None) and isinstance(body.get("seed"), int):
            body["seed"] ^= choice.index  # or choices that began alike would end alike
        if self._request.stops or body.get("stop"):
            # The server cannot see one that spans the cut, so the gateway may end the call.
            body["stream_options"] = body["stream_options"] | {"continuous_usage_stats": True}
        # vLLM counts a prefill's reasoning, but 0.20 first looks after a budget of new tokens.
        is_early = (self._vllm_version or ()) <= versions.THINKING_BUDGET
        lower_budget = choice.prefill.in_reasoning and is_early
        return with_tokens_left(body, self._tokens[choice.index], lower_budget=lower_budget)

    def _restore(self, choice: CutChoice, head: Json) -> ContinuationRewriter:
        """Put the choice's parser back to where the continuation starts."""
        parser, index, stops = self._parser, choice.index, []
        blanks = parser.written(index).blanks
        if isinstance(parser, ChatParser):
            escapes = self._payloads[index].escapes or frozenset()
            restored = parser.restore(index, choice.content, escapes)
            # With no prefill the reply starts as any other does, and may have reasoning.
            if choice.prefill.text or choice.prefill.reasoning or self._request.prefilled:
                raw = reads_raw_text(self._request, self._plan.backend)
                restored.expect_continuation(in_reasoning=choice.prefill.in_reasoning, raw=raw)
        else:
            given = self._request.extra.get("stop") or []
            listed = given if isinstance(given, list) else [given]
            stops = [stop for stop in listed if stop and isinstance(stop, str)]
        parser.written(index).deltas = 0
        self._progress[index] = ChoiceProgress(self._tokens[index])
        may_ignore = not self._vllm_version and self._request.task == "chat"
        return ContinuationRewriter(
            index, choice.prefill, head, blanks=blanks, stops=stops, may_ignore=may_ignore
        )

    def _estimate(self, choice: CutChoice) -> int:
        """Return a token for each delta of the text that is kept."""
        written, progress = self._parser.written(choice.index), self._progress[choice.index]
        reasoning, content = written.reasoning, written.content
        deltas = progress.counted + progress.merged + written.deltas
        if len(choice.content) < len(content):
            share = len(reasoning + choice.content) / len(reasoning + content)
            return round(deltas * share)
        closing = bool(reasoning and content) and not written.continues_reasoning
        calls = written.calls if self._parser.ending(choice.index) else 0
        return deltas + closing + calls - min(written.spaces, len(choice.prefill.space))

    async def _count(self, body: Json) -> int | None:
        backend = self._upstream.backend
        if self._asks and isinstance(backend, TokenCounter):
            return await backend.count_text(body)
        return None
