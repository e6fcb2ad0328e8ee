"""Write the line of text after a video, which tells the model how its frames were taken."""

from collections.abc import Sequence

from gateway.media.types import Focus


def caption_for(apart_ms: int, focus: Sequence[Focus], true_times_ms: Sequence[int]) -> str:
    """Return the line, or "" if there is nothing to say. Each argument may be empty or 0.

    `apart_ms` is the interval of a sparse scan, and `true_times_ms` are for frames whose labels
    cannot be true.
    """
    sentences = []
    if apart_ms:
        apart_s = round(apart_ms / 1000, 0 if apart_ms >= 10_000 else 1 if apart_ms >= 1000 else 3)
        sentences.append(
            f"This video's samples are {apart_s:g} s apart, so anything briefer may be missing."
        )
    if focus:
        # Labels are in seconds, and a model is poor at converting them.
        places = ", ".join(f"{name_of(each)} ({_in_seconds(each)} s)" for each in focus)
        sentences.append(f"Extra frames show {places}.")
    if true_times_ms:
        times = ", ".join(f"{n} at {_seconds(time)}" for n, time in enumerate(true_times_ms, 1))
        sentences.append(
            f"Ignore the time beside each frame. The true times, in seconds, are: frame {times}."
        )
    return f"[{' '.join(sentences)}]\n" if sentences else ""


def name_of(focus: Focus) -> str:
    """Write a time as a player shows it: "41:07", or "59:30 to 1:00:30"."""
    return " to ".join(map(clock_time, dict.fromkeys(focus)))


def _in_seconds(focus: Focus) -> str:
    return " to ".join(map(_seconds, dict.fromkeys(focus)))


def clock_time(time_ms: int) -> str:
    minutes, rest_ms = divmod(time_ms, 60_000)
    hours, minutes = divmod(minutes, 60)
    seconds = f"{rest_ms / 1000:06.3f}".rstrip("0").rstrip(".")
    return f"{hours}:{minutes:02}:{seconds}" if hours else f"{minutes}:{seconds}"


def _seconds(time_ms: int) -> str:
    return f"{time_ms / 1000:.2f}".rstrip("0").rstrip(".")
