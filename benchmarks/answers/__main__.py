"""Ask questions with known answers about long videos, and compare the ways of choosing frames.

The built-in model answers, unless --backend or --gateway is given.
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import openai

from benchmarks.answers.asking import METHODS, Target, connect
from benchmarks.answers.results import Result, ResultFile, report
from benchmarks.answers.videos import Video, sign_videos, videos

# The defaults for the built-in model, which is slow, and for any other, which may think first.
BUILT_IN = {"max_frames": 16, "max_tokens": 16, "max_calls": 4, "dtype": "float32"}
OTHER = {"max_tokens": 8192}
MAX_MINUTES = 240


def options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark-answers", description=__doc__)
    add, where = parser.add_argument, parser.add_mutually_exclusive_group()
    add("methods", nargs="*", help=f"any of {', '.join(METHODS)}; default: all")
    where.add_argument(
        "--backend", metavar="URL", help="a vLLM server; a gateway is started for it"
    )
    where.add_argument("--gateway", metavar="URL", help="a running gateway; CPU is not measured")
    add("--key", help="the API key for that URL; default: $OMNI_GATEWAY_API_KEY")
    add("--model", help="needed if the URL serves several; with no URL, another SmolVLM2")
    add("--seeds", type=int, default=3, help="each gives two videos and six questions; default: 3")
    add("--minutes", type=int, default=60, help="of each generated video; default: 60")
    add("--max-frames", type=int, help="in one call; default: 16 for the built-in model")
    add(
        "--max-tokens", type=int, help="of an answer; default: 16 for the built-in model, else 8192"
    )
    add("--max-calls", type=int, help="of a search; default: 4 for the built-in model")
    where.add_argument("--dtype", choices=("float32", "bfloat16"), help="the built-in model's")
    add("--footage", type=Path, metavar="DIR", help="real videos; default: $OMNI_GATEWAY_MEDIA")
    add(
        "--signs", type=Path, metavar="CLIP", help="ask only about signs drawn on this moving video"
    )
    add("--deblock", action="store_true", help="set media.video.skip_deblocking to false")
    add("--results", type=Path, metavar="FILE", help="keeps each reply, so that a run can resume")
    given = parser.parse_args(arguments)

    if unknown := [name for name in given.methods if name not in METHODS]:
        parser.error(f"there is no method {unknown[0]!r}; choose from {', '.join(METHODS)}")
    for name, least in {"seeds": 1, "max_frames": 2, "max_tokens": 1, "max_calls": 3}.items():
        if (value := getattr(given, name)) is not None and value < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    if not 1 <= given.minutes <= MAX_MINUTES:
        parser.error(f"--minutes must be from 1 to {MAX_MINUTES}")
    if given.gateway and given.max_calls:
        parser.error("--max-calls cannot reach a running gateway; set its media.search.max_calls")
    if given.gateway and given.deblock:
        parser.error(
            "--deblock cannot reach a running gateway; set its media.video.skip_deblocking"
        )
    if given.signs and not given.signs.is_file():
        parser.error(f"--signs: {given.signs} is not a file")
    if given.footage and not given.footage.is_dir():
        parser.error(f"--footage: {given.footage} is not a folder")
    for name, value in (OTHER if given.gateway or given.backend else BUILT_IN).items():
        setattr(given, name, getattr(given, name) or value)
    given.methods = list(dict.fromkeys(given.methods or METHODS))
    given.key = given.key or os.environ.get("OMNI_GATEWAY_API_KEY")
    if not given.footage and (media := os.environ.get("OMNI_GATEWAY_MEDIA")):
        given.footage = Path(media)
    return given


def measure(
    target: Target, method: str, chosen: Sequence[Video], saved: ResultFile, folder: Path
) -> None:
    """Ask the questions that have no reply yet."""
    pending = [
        (video, left)
        for video in chosen
        if (
            left := [
                q for q in video.questions if not saved.has_reply((method, video.name, q.prompt))
            ]
        )
    ]
    if not pending:
        return
    with connect(target, method) as asker:
        for video, questions in pending:
            if not (path := folder / f"{video.name}.mp4").exists():
                video.write(path)
            for result in asker.ask(video, path.read_bytes(), questions):
                saved.add(result)
                print(_progress(result), file=sys.stderr, flush=True)


def _progress(result: Result) -> str:
    said = result.error or f"{'right' if result.right else 'wrong'}, {result.reply[:60]!r}"
    return f"{result.method}, {result.video}, {result.kind}: {said}"


def main(arguments: Sequence[str]) -> None:
    given = options(arguments)
    if given.signs:
        chosen = sign_videos(given.signs, given.seeds)
    else:
        chosen = videos(given.minutes, given.seeds, given.footage)
        if not any(video.real for video in chosen):
            print("Real footage was not found, so it is left out.", file=sys.stderr)
    limits = {name: getattr(given, name) for name in BUILT_IN}
    where = {"gateway": given.gateway, "backend": given.backend, "model": given.model}
    target = Target(key=given.key, deblock=given.deblock, **where, **limits)
    with tempfile.TemporaryDirectory() as folder:
        path = given.results or Path(folder, "results.jsonl")
        try:
            saved = ResultFile(
                path, where | limits | {"minutes": given.minutes, "deblock": given.deblock}
            )
        except (OSError, TypeError, ValueError) as error:
            raise SystemExit(f"--results: {path} cannot be used: {error}") from None
        try:
            for method in given.methods:
                measure(target, method, chosen, saved, Path(folder))
        except openai.APIError as error:
            raise SystemExit(f"{error.request.url}: {error.message}") from None
    results = [
        saved.results[method, video.name, question.prompt]
        for method in given.methods
        for video in chosen
        for question in video.questions
    ]
    models = ", ".join(sorted({result.model for result in results}))
    frames = f", with at most {given.max_frames} frames a call" if given.max_frames else ""
    print(f"{models}{frames}.\n\n{report(results)}")


if __name__ == "__main__":
    # So that a run that is told to end also stops its gateway.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    main(sys.argv[1:])
