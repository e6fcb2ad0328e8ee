"""Which of a video's samples one backend gets, and in which form."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import Item, VideoFacts
from gateway.fit.pieces import Frames, Note, Piece, Squeeze, VideoForm

_FEW_FRAMES = 5
_TIME_LABEL_TOKENS = 12


def lay_out_video(
    item: Item, facts: VideoFacts, backend: Capabilities, squeeze: Squeeze, *, mp4: bool
) -> Iterator[Piece | Note]:
    cap = min(item.max_frames or math.inf, frame_cap(backend, mp4))
    frames = choose_frames(facts, backend, cap, squeeze.share, mp4=mp4)
    squeezed = squeeze.share < 1 and frames != choose_frames(facts, backend, cap, 1, mp4=mp4)
    limit = squeeze.limit if squeezed else "the frame limit"
    if facts.groups and not mp4:
        yield from _pruning_notes(item, facts, frames, backend, limit)
    elif (sent := len(frames.picks)) < facts.offered:
        if mp4 and not squeezed:
            limit += " (for an MP4, also the backend's server_video)"
        text = f"the video was thinned evenly from {facts.offered} frames to {sent} to fit {limit}."
        yield Note(item.part, text, 1 - sent / facts.offered)
    if mp4:
        yield Note(item.part, _mp4_note(facts, frames, backend))
    elif backend.video_as_images:
        yield Note(item.part, f"the video went as {len(frames.picks)} images with their times.")
    yield Piece(item.part, VideoForm(facts, frames), video_tokens(facts, frames, backend))


def video_tokens(facts: VideoFacts, frames: Frames, backend: Capabilities) -> int:
    family = backend.family
    if backend.video_as_images:
        return len(frames.picks) * (family.image_tokens(facts.size) + _TIME_LABEL_TOKENS)
    return family.video_tokens(facts.size, frames.times_ms, backend.video_pruning_rate)


def choose_frames(
    facts: VideoFacts, backend: Capabilities, cap: float, share: float, *, mp4: bool
) -> Frames:
    """At most `cap` frames, and `share` of those that the backend would otherwise get."""
    times, pruned = facts.times_ms, facts.groups and not mp4
    groups = _with_repeats(facts, backend) if pruned else []
    full = int(min(cap, sum(map(len, groups)) or len(times)))
    count = max(min(2, full), math.floor(full * share))
    if mp4:
        return _constant_rate(facts, backend, count)
    picks = _most_telling(groups, count) if pruned else spread(len(times), count)
    return Frames(picks, tuple(times[pick] for pick in picks), None)


def _with_repeats(facts: VideoFacts, backend: Capabilities) -> list[tuple[int, ...]]:
    """A server that prunes discards its share whatever it holds, so give it stills to discard."""
    groups, width = list(facts.groups), backend.family.frames_fused
    wanted = math.ceil(len(groups) / (1 - backend.video_pruning_rate) - 1e-9) - len(groups)
    if not wanted:
        return groups
    taken = {sample for group in groups for sample in group}
    still = [sample for sample in range(len(facts.times_ms)) if sample not in taken]
    spare, at = [], 0
    while at + width <= len(still):
        neighbours = still[at + width - 1] - still[at] == width - 1
        if neighbours:
            spare.append(tuple(still[at : at + width]))
        at += width if neighbours else 1
    if wanted > len(spare):
        return groups + spare + _leftovers(still, spare)
    return groups + [spare[pick] for pick in spread(len(spare), wanted)]


def _leftovers(still: list[int], spare: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """As one group, since a lone sample would shift every pair after it."""
    rest = tuple(sorted(set(still).difference(*spare)))
    return [rest] if rest else []


def _most_telling(groups: Sequence[tuple[int, ...]], count: int) -> tuple[int, ...]:
    if count <= _FEW_FRAMES:
        # So few frames show more apart than in pairs.
        singles = [group[0] for group in groups] + [s for group in groups for s in group[1:]]
        return tuple(sorted(singles[:count]))
    picks: list[int] = []
    for group in groups:
        if len(picks) + len(group) > count:
            break
        picks += group
    return tuple(sorted(picks))


def _constant_rate(facts: VideoFacts, backend: Capabilities, count: int) -> Frames:
    times = facts.times_ms
    # A whole number of intervals, so that every tick has a sample close by.
    shortest_ms = 1000 / backend.server_fps if backend.server_fps else 0
    stride = max(math.ceil(len(times) / count), math.ceil(shortest_ms / facts.interval_ms))
    count = math.ceil(len(times) / stride)
    period_ms = exact_period(stride * facts.interval_ms)
    # The server keeps floor(duration * fps) frames, and in floating point that can lose one.
    while backend.server_fps and count / (1000 / period_ms) * backend.server_fps < count:
        period_ms = exact_period(period_ms + 1)
    ticks = tuple(tick * period_ms for tick in range(count))
    return Frames(tuple(nearest(times, times[0] + tick) for tick in ticks), ticks, period_ms)


def _pruning_notes(
    item: Item, facts: VideoFacts, frames: Frames, backend: Capabilities, limit: str
) -> Iterator[Note]:
    scanned, every = len(facts.times_ms), f"one every {facts.interval_ms / 1000:g} s"
    telling = {sample for group in facts.groups for sample in group}
    kept = len(telling.intersection(frames.picks))
    if scanned < facts.offered:
        text = (
            f"the video was thinned evenly from {facts.offered} frames to {scanned} ({every}) "
            "to fit the frame limit."
        )
        yield Note(item.part, text, 1 - scanned / facts.offered)
    repeats = len(frames.picks) - kept
    if still := scanned - len(telling) - repeats:
        text = f"{still} of the {scanned} frames scanned ({every}) were still, and were pruned."
        if repeats:
            rate = backend.video_pruning_rate
            text += f" Another {repeats} were left for the server's own pruning (rate {rate:g})."
        yield Note(item.part, text)
    if kept < len(telling):
        text = (
            f"the video was thinned from {len(telling)} frames to {kept} to fit {limit}, "
            "keeping most where it changes most."
        )
        yield Note(item.part, text, (1 - kept / len(telling)) * scanned / facts.offered)


def _mp4_note(facts: VideoFacts, frames: Frames, backend: Capabilities) -> str:
    why = (
        "only one video in a request can carry its own frame times"
        if backend.request_media_kwargs
        else "the backend refuses media_io_kwargs (start vLLM with --trust-request-mm-kwargs)"
    )
    text = f"the video went as a constant-rate MP4 and nothing was pruned, because {why}."
    start_ms = facts.times_ms[0]
    pairs = zip(frames.picks, frames.times_ms, strict=True)
    if error_ms := max(abs(facts.times_ms[pick] - start_ms - tick) for pick, tick in pairs):
        text += f" Its frame times are right to within {error_ms / 1000:g} s."
    if start_ms:
        text += f" The model's 0 s is {start_ms / 1000:g} s in the original."
    return text


def exact_period(period_ms: int) -> int:
    """The next period that survives vLLM's int(1000 / fps), by which it labels an MP4's frames."""
    while int(1000 / (1000 / period_ms)) != period_ms:
        period_ms += 1
    return period_ms


def spread(total: int, count: int) -> tuple[int, ...]:
    """`count` evenly spaced positions out of `total`, from the first to the last."""
    if count == total:
        return tuple(range(total))
    return tuple(round(i * (total - 1) / max(1, count - 1)) for i in range(count))


def nearest(times: Sequence[float], time: float) -> int:
    after = min(bisect_left(times, time), len(times) - 1)
    return after - 1 if after and time - times[after - 1] <= times[after] - time else after


def frame_cap(backend: Capabilities, mp4: bool) -> float:
    return min(backend.max_frames or math.inf, backend.server_frames if mp4 else math.inf)
