"""Plan video: which sampled frames one backend gets, and whether as timed frames or an MP4."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from gateway.core.media import Size
from gateway.media.timestamps import BLANK, exact_period, nearest, spread
from gateway.media.types import NEAR_MS, AnalysedMedia, FrameSelection, VideoInfo, VideoSpec
from gateway.planning.capabilities import VLLM_NUM_FRAMES, Capabilities
from gateway.planning.captions import caption_for, name_of
from gateway.planning.focus_frames import (
    MIN_FRAMES,
    focus_times,
    frames_across,
    frames_wanted,
    is_covered,
    samples_of,
    share_out,
)
from gateway.planning.pairs import CLOSE_MS, in_pairs, neighbours_ms, pair_error_ms, pair_times_ms
from gateway.planning.parts import PartNote, PlannedPart, ScaleFactor

_FEW_FRAMES = 5
_TIME_LABEL_TOKENS = 12
_IN_STEP_MS = 100
_LONG_MS = 120_000  # beyond this, a dense scan would be of use
_USUAL_APART_MS = 2000
_UNTIMED_LOSS = 0.1  # times in a list serve the model less well than labels


class _Choice(NamedTuple):
    """The frames to send, and those of them that were chosen without regard to the question."""

    spec: VideoSpec
    overview: FrameSelection
    has_focus: bool = False


def lay_out_video(
    item: AnalysedMedia, info: VideoInfo, backend: Capabilities, scaling: ScaleFactor, *, mp4: bool
) -> Iterator[PlannedPart | PartNote]:
    """Yield notes on any thinning, pruning or focus, and then the video's planned part."""
    cap = min(item.max_frames or math.inf, frame_cap(backend, mp4))
    choose = partial(_choose_in_pairs, item, info, backend, cap, mp4=mp4)
    choice, paired = choose(scaling.share)
    full, all_paired = choose(1) if scaling.share < 1 else (choice, paired)
    spec, overview = choice.spec, choice.overview
    untimed = mp4 and paired.period_ms is None
    frames = _relabelled(paired, backend) if untimed else paired
    # Frames do not grow as they are thinned, or thinning would save no tokens.
    size = _sent_size(info, max(len(paired.picks), len(all_paired.picks)), backend)
    reduced = choice != full
    limit = scaling.limit if reduced else "the frame limit"
    if not reduced and mp4:
        limit += " (for an MP4, also the backend's server_video)"
    elif not reduced and cap == _server_frames(backend, mp4):
        limit += " (also the backend's server_video.num_frames)"
    apart_ms = 0  # how far apart the samples are, if that is further than was asked
    if info.groups and overview.period_ms is None:
        apart_ms = info.interval_ms if info.scanned < info.offered else 0
        yield from _pruning_notes(item, info, choice, backend, limit)
    elif (sent := len(overview.picks) - overview.picks.count(BLANK)) < info.offered:
        apart_ms = overview.period_ms or round(info.interval_ms * info.scanned / max(1, sent))
        text = (
            f"the video was thinned evenly from {info.offered} frames to {sent} "
            f"(one every {apart_ms / 1000:g} s) to fit {limit}."
        )
        yield PartNote(item.part, text, 1 - sent / info.offered)
    if item.focus and (choice.has_focus or len(spec.frames.picks) < info.offered):
        yield _focus_note(item, spec)
    if size != info.size:
        text = (
            f"the frames were shrunk from {info.size} to {size}, since the model has one budget of "
            "pixels for a video. A lower max_frames gives sharper ones."
        )
        yield PartNote(item.part, text)
    if backend.labels_pairs:
        yield from _pairing_notes(item, spec.frames, paired)
    if untimed:
        yield PartNote(item.part, _untimed_note(backend), _UNTIMED_LOSS)
    elif mp4:
        yield PartNote(item.part, _mp4_note(item, info, spec.frames, backend))
    elif backend.video_as_images:
        yield PartNote(item.part, f"the video went as {len(frames.picks)} images with their times.")
    times_ms = spec.source_times_ms
    shown = [each for each in item.focus if choice.has_focus and each.among(times_ms)]
    if apart_ms <= _USUAL_APART_MS and not _is_long(info):
        apart_ms = 0  # the model often gets a short video so, and the labels say enough
    true_times_ms = pair_times_ms(paired.times_ms) if backend.labels_pairs else times_ms
    caption = caption_for(apart_ms, shown, true_times_ms if untimed else ())
    tokens = _tokens_at(size, frames.times_ms, backend)
    sent_spec = replace(spec, frames=frames, shrunk_to=None if size == info.size else size)
    offset_ms = max(0, _mp4_start_ms(item, info, spec.frames)) if mp4 and not untimed else 0
    yield PlannedPart(item.part, sent_spec, tokens, caption, item.focus, offset_ms)


def _choose_in_pairs(
    item: AnalysedMedia,
    info: VideoInfo,
    backend: Capabilities,
    cap: float,
    share: float,
    *,
    mp4: bool,
) -> tuple[_Choice, FrameSelection]:
    """Return a choice and its frames as they are sent, which is some twice if pairs share a label.

    Those count against the backend's limit, but not against the client's `max_frames`.
    """
    most = max(2, frame_cap(backend, mp4))
    while True:
        choice = _choose(item, info, backend, cap, share, even=mp4 and not item.lists_times)
        frames = choice.spec.frames
        if not backend.labels_pairs:
            return choice, frames
        if frames.period_ms is not None:
            return choice, frames if len(frames.picks) > 1 else _twice(frames.picks[0], backend)
        paired = in_pairs(frames, neighbours_ms(info, choice.overview), item.focus)
        if len(paired.picks) <= most:
            return choice, paired
        cap = min(cap - 1, len(frames.picks) - (len(paired.picks) - most) // 2)


def _twice(pick: int, backend: Capabilities) -> FrameSelection:
    """Return the shortest MP4 of one frame that makes a pair."""
    period_ms = _safe_period(backend, 2, math.ceil(_shortest_ms(backend)))
    return FrameSelection((pick, pick), (0, period_ms), period_ms)


def _pairing_notes(
    item: AnalysedMedia, chosen: FrameSelection, paired: FrameSelection
) -> Iterator[PartNote]:
    facts = []
    if doubled := len(paired.picks) - len(chosen.picks):
        facts.append(f"{doubled} with no neighbour went twice")
    if (error_ms := pair_error_ms(paired.times_ms)) > CLOSE_MS // 2:
        facts.append(f"a frame is up to {error_ms / 1000:g} s from its label")
    if facts:
        text = f"the model gives each pair of frames one time, so {' and '.join(facts)}."
        yield PartNote(item.part, text)


def _choose(
    item: AnalysedMedia,
    info: VideoInfo,
    backend: Capabilities,
    cap: float,
    share: float,
    *,
    even: bool,
) -> _Choice:
    """Choose the usual frames, unless they would not show a time that the question names."""
    usual = choose_frames(info, backend, cap, share, mp4=even, lead_ms=_lead_ms(item, info))
    plain = _Choice(VideoSpec(info, usual), usual)
    if not item.focus:
        return plain
    clips = item.focus_clips.get(backend.family.frame_geometry, ())
    samples, seen = samples_of(info, clips), _truly_timed(info, usual)
    found = [len(each.among(list(samples))) for each in item.focus]
    wanted = [frames_wanted(each, item.focus, info, cap) for each in item.focus]
    if all(
        len(each.among(seen)) >= most or is_covered(each, seen, frames_across(each, count, info))
        for each, most, count in zip(item.focus, found, wanted, strict=True)
    ):
        return plain

    wanted = [count + count % 2 for count in map(min, wanted, found)]  # they come in pairs
    available = sum(map(len, _with_stills(info, backend))) if info.groups else len(info.times_ms)
    count = _frame_count(available + sum(wanted), cap, share)
    shares = share_out(wanted, count, available)
    overview = FrameSelection((), (), None)
    if left := count - sum(shares):
        overview = choose_frames(info, backend, left, 1, mp4=False)
    taken = list(overview.times_ms)
    for each, frames in zip(item.focus, shares, strict=True):
        taken = sorted(taken + focus_times(each, frames, samples, taken, info))
    picks = tuple(samples[time] for time in taken)
    focused = FrameSelection(picks, tuple(taken), None)
    return _Choice(VideoSpec(info, focused, clips), overview, has_focus=True)


def _relabelled(frames: FrameSelection, backend: Capabilities) -> FrameSelection:
    """Return uneven frames as an MP4's, which are about a second apart whatever their times."""
    count = len(frames.picks)
    period_ms = _safe_period(backend, count, max(1000, math.ceil(_shortest_ms(backend))))
    return FrameSelection(frames.picks, tuple(range(0, count * period_ms, period_ms)), period_ms)


def _is_long(info: VideoInfo) -> bool:
    return info.times_ms[-1] - info.times_ms[0] > _LONG_MS


def _truly_timed(info: VideoInfo, frames: FrameSelection) -> list[int]:
    """Return the times of the frames that are labelled with about those. A clip's MP4 has none."""
    pairs = zip(frames.picks, frames.times_ms, strict=True)
    times = ((info.times_ms[pick], label) for pick, label in pairs if pick != BLANK)
    return sorted({time for time, label in times if abs(time - label) < 1000})


def _lead_ms(item: AnalysedMedia, info: VideoInfo) -> int:
    """Return how long the soundtrack plays before the first frame, or 0 if that is negligible."""
    lead_ms = info.times_ms[0] - round(item.start_s * 1000)
    return lead_ms if item.sound and not item.sound.silent and lead_ms > _IN_STEP_MS else 0


def video_tokens(info: VideoInfo, times_ms: Sequence[int], backend: Capabilities) -> int:
    """Return the tokens of a video whose frames at these times are sent, with none thinned."""
    return _tokens_at(_sent_size(info, len(times_ms), backend), times_ms, backend)


def _sent_size(info: VideoInfo, frames: int, backend: Capabilities) -> Size:
    family = backend.family
    if backend.video_as_images:  # each costs what a whole group of a video's frames would
        frames *= family.frames_fused
    return family.video_size(info.size, max(1, frames))


def _tokens_at(size: Size, times_ms: Sequence[int], backend: Capabilities) -> int:
    family = backend.family
    if backend.video_as_images:
        return len(times_ms) * (family.image_tokens(size) + _TIME_LABEL_TOKENS)
    return family.video_tokens(size, times_ms, backend.video_pruning_rate)


def choose_frames(
    info: VideoInfo, backend: Capabilities, cap: float, share: float, *, mp4: bool, lead_ms: int = 0
) -> FrameSelection:
    """Select at most `cap` frames, and only `share` of those that the backend would get."""
    times, pruned = info.times_ms, info.groups and not mp4
    groups = _with_stills(info, backend) if pruned else []
    count = _frame_count(sum(map(len, groups)) or len(times), cap, share)
    if mp4:
        plain = _constant_rate(info, backend, count, 0)
        if not lead_ms:
            return plain
        # An MP4 and its sound both start at 0, so only black frames can keep them in step.
        count = _frame_count(len(times) + _blank_count(info, lead_ms), cap, share)
        padded = _constant_rate(info, backend, count, lead_ms)
        shown = len(padded.picks) - padded.picks.count(BLANK)
        return padded if shown >= len(plain.picks) / 2 else plain
    picks = _top_ranked(groups, count) if pruned else spread(len(times), count)
    return FrameSelection(picks, tuple(times[pick] for pick in picks), None)


def _frame_count(available: int, cap: float, share: float) -> int:
    full = int(min(cap, available))
    return max(min(2, full), math.floor(full * share))


def _blank_count(info: VideoInfo, lead_ms: int) -> int:
    return round(lead_ms / info.interval_ms)


def _with_stills(info: VideoInfo, backend: Capabilities) -> list[tuple[int, ...]]:
    """Return the ranked groups of frames, plus still ones for a server that prunes.

    Such a server discards a fixed share of any video, so it is given stills to discard.
    """
    groups, width = list(info.groups), backend.family.frames_fused
    wanted = math.ceil(len(groups) / (1 - backend.video_pruning_rate) - 1e-9) - len(groups)
    if not wanted:
        return groups
    taken = {sample for group in groups for sample in group}
    still = [sample for sample in range(len(info.times_ms)) if sample not in taken]
    spare, at = [], 0
    while at + width <= len(still):
        neighbours = still[at + width - 1] - still[at] == width - 1
        if neighbours:
            spare.append(tuple(still[at : at + width]))
        at += width if neighbours else 1
    if wanted > len(spare):
        return groups + spare + _unpaired(still, spare)
    return groups + [spare[pick] for pick in spread(len(spare), wanted)]


def _unpaired(still: list[int], spare: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Return the remaining stills as one group, since a lone one would shift all later pairs."""
    rest = tuple(sorted(set(still).difference(*spare)))
    return [rest] if rest else []


def _top_ranked(groups: Sequence[tuple[int, ...]], count: int) -> tuple[int, ...]:
    """Return at most `count` samples from the highest-ranked groups, in time order."""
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


def _constant_rate(
    info: VideoInfo, backend: Capabilities, count: int, lead_ms: int
) -> FrameSelection:
    """Select evenly timed frames for an MP4, at a rate that the server will not thin further."""
    times, blanks = info.times_ms, _blank_count(info, lead_ms)
    total = blanks + info.scanned
    # A whole number of intervals, so that every tick has a sample close by.
    shortest_ms = _shortest_ms(backend)
    if info.scanned > len(times):  # a dense scan, which stored only some of its samples
        total = blanks + (times[-1] - times[0]) // info.interval_ms + 1
        shortest_ms = max([shortest_ms, *(after - before for before, after in pairwise(times))])
    stride = max(math.ceil(total / count), math.ceil(shortest_ms / info.interval_ms))
    count = math.ceil(total / stride)
    period_ms = _safe_period(backend, count, stride * info.interval_ms)
    ticks = tuple(tick * period_ms for tick in range(count))
    before = math.ceil(blanks / stride)
    picks = [nearest(times, times[0] - lead_ms + tick) for tick in ticks[before:]]
    return FrameSelection((BLANK,) * before + tuple(picks), ticks, period_ms)


def _shortest_ms(backend: Capabilities) -> float:
    return 1000 / backend.server_fps if backend.server_fps else 0


def _safe_period(backend: Capabilities, count: int, period_ms: int) -> int:
    """Return the shortest period, from `period_ms` up, at which the server keeps `count` frames."""
    period_ms = exact_period(period_ms)
    # The server keeps floor(duration * fps) frames, and in floating point that can lose one.
    while backend.server_fps and count / (1000 / period_ms) * backend.server_fps < count:
        period_ms = exact_period(period_ms + 1)
    return period_ms


def _pruning_notes(
    item: AnalysedMedia, info: VideoInfo, choice: _Choice, backend: Capabilities, limit: str
) -> Iterator[PartNote]:
    sent = {pick for pick in choice.spec.frames.picks if pick < len(info.times_ms)}
    scanned, every = info.scanned, f"one every {info.interval_ms / 1000:g} s"
    grouped = {sample for group in info.groups for sample in group}
    changed, kept = len(grouped) + info.unstored_changed, len(grouped & sent)
    if scanned < info.offered:
        text = (
            f"the video was thinned evenly from {info.offered} frames to {scanned} ({every}) "
            "to fit the frame limit."
        )
        if scanned > len(info.times_ms):  # the dense scan's own note gives the reason
            text = f"{scanned} of the video's {info.offered} frames were scanned ({every})."
        yield PartNote(item.part, text, 1 - scanned / info.offered)
    if still := scanned - changed - len(sent - grouped):
        text = f"{still} of the {scanned} frames scanned ({every}) were still, and were pruned."
        if stills_sent := len(set(choice.overview.picks) - grouped):
            rate = backend.video_pruning_rate
            text += (
                f" Another {stills_sent} were left for the server's own pruning (rate {rate:g})."
            )
        yield PartNote(item.part, text)
    if kept < changed:
        text = (
            f"the video was thinned from {changed} frames to {kept} to fit {limit}, "
            "keeping most where it changes most."
        )
        yield PartNote(item.part, text, (1 - kept / changed) * scanned / info.offered)


def _focus_note(item: AnalysedMedia, video: VideoSpec) -> PartNote:
    """Return the note on how many frames show each time. Fewer than `MIN_FRAMES` is a loss."""
    times_ms, near = video.source_times_ms, f"within {NEAR_MS / 1000:g} s of"
    counts = {each: len(each.among(times_ms)) for each in item.focus}
    places = ", ".join(
        f"{count} {near if each.is_brief else 'from'} {name_of(each)}"
        for each, count in counts.items()
    )
    text = f"of the {len(times_ms)} frames sent, these show what the question points to: {places}."
    missing = sum(max(0, MIN_FRAMES - count) for count in counts.values())
    return PartNote(item.part, text, missing / MIN_FRAMES / len(counts))


def _why_mp4(backend: Capabilities) -> str:
    if backend.request_media_kwargs:
        return "only one video in a request can carry its own frame times"
    advice = backend.if_vllm(" (start vLLM with --trust-request-mm-kwargs)")
    return f"the backend refuses media_io_kwargs{advice}"


def _untimed_note(backend: Capabilities) -> str:
    return (
        f"the video went as a constant-rate MP4, because {_why_mp4(backend)}. Its clock is not "
        "the original's, so a line in the prompt gives each frame's true time."
    )


def _mp4_start_ms(item: AnalysedMedia, info: VideoInfo, frames: FrameSelection) -> int:
    """Return the time in the file at which an evenly timed MP4 starts."""
    lead_ms = _lead_ms(item, info)
    in_step = BLANK in frames.picks or not _blank_count(info, lead_ms)
    return info.times_ms[0] - (lead_ms if in_step else 0)


def _mp4_note(
    item: AnalysedMedia, info: VideoInfo, frames: FrameSelection, backend: Capabilities
) -> str:
    why = _why_mp4(backend)
    text = f"the video went as a constant-rate MP4 and nothing was pruned, because {why}."
    if _is_long(info) and len(frames.picks) < info.offered:
        text += " Only scan: full finds the brief events of a video that goes as an MP4."
    lead_ms, blanks = _lead_ms(item, info), frames.picks.count(BLANK)
    start_ms = _mp4_start_ms(item, info, frames)
    pairs = zip(frames.picks[blanks:], frames.times_ms[blanks:], strict=True)
    if error_ms := max(abs(info.times_ms[pick] - start_ms - tick) for pick, tick in pairs):
        text += f" Its frame times are right to within {error_ms / 1000:g} s."
    if blanks:
        text += (
            f" Its first {lead_ms / 1000:g} s are black, since the sound starts that much earlier."
        )
    elif _blank_count(info, lead_ms):
        text += f" The sound starts {lead_ms / 1000:g} s before its first frame."
    if start_ms:
        text += f" The model's 0 s is {start_ms / 1000:g} s in the original."
    return text


def frame_cap(backend: Capabilities, mp4: bool) -> float:
    """Return the most frames that the backend takes in one video."""
    return min(backend.max_frames or math.inf, _server_frames(backend, mp4))


def _server_frames(backend: Capabilities, mp4: bool) -> float:
    """Return the server's own frame limit, where it binds.

    A request can raise it for timed frames. But if `num_frames` is set, vLLM reserves GPU memory
    for only that many, and if not, for a whole context. No probe tells a set 32 from the default.
    """
    is_set = backend.server_frames != VLLM_NUM_FRAMES and not backend.video_as_images
    return backend.server_frames if mp4 or is_set else math.inf
