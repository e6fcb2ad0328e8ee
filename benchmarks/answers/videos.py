"""The videos that are asked about, each with its questions.

A generated video's answers are known by construction. Those about real footage are model-labelled,
from its frames.
"""

import hashlib
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from benchmarks.answers.questions import LETTERS, Kind, Question, Span
from benchmarks.cost import clips
from tests.support.footage import (
    PARCEL_S,
    STRETCH_S,
    VISITOR_S,
    Camera,
    Event,
    Film,
    encode,
    join,
    record,
    scatter,
)

COLOURS = ("red", "green", "blue", "yellow")
QUARTERS = ("the first quarter", "the second quarter", "the third quarter", "the last quarter")
TITLES = """
    Algebra Anatomy Archery Bridges Canals Castles Climate Comets Copper Deserts Dolphins Engines
    Forests Fossils Glaciers Harbours Insects Islands Lasers Magnets Medicine Music Oceans Orchards
    Painting Planets Poetry Pottery Railways Rivers Robots Sailing Spiders Theatre Tunnels Volcanoes
""".split()  # noqa: SIM905  a list would take a line for each
MAX_SLIDES, NOTICE_S = 30, 3
SIGN_CLIP, SIGN_SHOWN_S = replace(clips.WEB, seconds=5), (2.4, 5)
SCREEN = Camera(fps=5, key_every_s=10, noise=0)
# Intel IoT DevKit sample videos (CC BY 4.0), each with the start of its SHA-256.
ROOM = "static_room_visitors.mp4", "a5964aa259099a48"
CAR_PARK = "static_car_park.mp4", "d31e0ebf194cc16e"


@dataclass(frozen=True)
class Video:
    name: str
    write: Callable[[Path], object]
    questions: Sequence[Question]  # in the order of asking
    real: bool = False


def videos(minutes: int, seeds: int, footage: Path | None) -> list[Video]:
    """Return a door and a lecture for each seed, and the real videos that `footage` holds."""
    found = list(_real(footage, minutes)) if footage else []
    generated = [make(minutes, seed) for seed in range(1, seeds + 1) for make in (door, lecture)]
    return [*_balanced(generated), *_balanced(found)]


def sign_videos(footage: Path, seeds: int) -> list[Video]:
    """Return a short 1080p video for each seed, whose frames can skip deblocking."""
    return list(_balanced([sign(footage, seed) for seed in range(1, seeds + 1)]))


def sign(footage: Path, seed: int) -> Video:
    """Return one GOP of the footage. A small sign crosses its end, where the error is greatest."""
    rng = random.Random(f"sign {seed}")
    colour, word = rng.choice(COLOURS), rng.choice(TITLES)
    codes = [str(code) for code in rng.sample(range(100, 1000), 4)]
    ask = partial(_question, rng, "brief event")
    questions = [
        ask("What number is on the sign?", codes[0], codes, SIGN_SHOWN_S),
        ask("What word is on the sign?", word, TITLES, SIGN_SHOWN_S),
        ask("What colour is the sign's border?", colour, COLOURS, SIGN_SHOWN_S),
    ]
    frames = partial(_with_sign, footage, f"{word}\n{codes[0]}", colour, rng.randrange(100, 800))
    return Video(f"sign {seed}", lambda path: clips.encode(frames(), SIGN_CLIP, path), questions)


def door(minutes: int, seed: int) -> Video:
    """Return a door camera's recording, with a visitor for 3 s and a parcel for 2 s."""
    rng = random.Random(f"door {seed}")
    coat, box = rng.sample(COLOURS, 2)
    # Shuffled, or the visitor would always come first, and so mostly early.
    one, other = rng.sample(scatter(2, _stretches(minutes), seed), 2)
    visitor = Event("visitor", one.start_s, one.start_s + VISITOR_S, coat, one.place)
    parcel = Event("parcel", other.start_s, other.start_s + PARCEL_S, box, other.place, scale=2)
    quarter = QUARTERS[int(visitor.start_s / (minutes * 15))]
    ask = partial(_question, rng)
    questions = [
        ask("brief event", "What colour is the visitor's coat?", coat, COLOURS, _span(visitor)),
        ask(
            "brief event",
            "A small parcel lies on the floor for a moment. What colour is it?",
            box,
            COLOURS,
            _span(parcel),
        ),
        ask(
            "whole video",
            "In which part of the video does the visitor come?",
            quarter,
            QUARTERS,
            _span(visitor),
        ),
    ]
    camera = Camera(fps=10, clock=seed % 2 == 0, constant_rate=seed % 3 == 0)
    write = partial(record, minutes=minutes, events=[visitor, parcel], seed=seed, camera=camera)
    return Video(f"door {seed}", write, questions)


def lecture(minutes: int, seed: int) -> Video:
    """Return a recording of slides, over one of which a notice shows for 3 s."""
    rng, stretches = random.Random(f"lecture {seed}"), _stretches(minutes)
    absent, *titles = rng.sample(TITLES, 1 + min(MAX_SLIDES, max(4, minutes // 2)))
    edges = [0, *sorted(rng.sample(range(1, stretches), len(titles) - 1)), stretches]
    slides = {
        title: (edges[at] * STRETCH_S, edges[at + 1] * STRETCH_S) for at, title in enumerate(titles)
    }
    codes = [str(code) for code in rng.sample(range(100, 1000), 4)]
    notice_s = rng.randrange(stretches) * STRETCH_S + rng.randrange(STRETCH_S - NOTICE_S)
    notice = notice_s, notice_s + NOTICE_S
    named_s = rng.randrange(stretches) * STRETCH_S + STRETCH_S // 2
    present, ask = rng.sample(titles, 3), partial(_question, rng)
    questions = [
        ask(
            "brief event", "A red notice gives a room number. What is it?", codes[0], codes, notice
        ),
        ask(
            "whole video",
            "Which of these is not the title of any slide?",
            absent,
            present,
            *(slides[title] for title in present),
        ),
        ask(
            "named time",
            f"What is the title of the slide at {_clock(named_s)}?",
            _title_at(slides, named_s),
            titles,
            (named_s - STRETCH_S // 2, named_s + STRETCH_S // 2),
        ),
    ]
    return Video(f"lecture {seed}", partial(_write_lecture, slides, notice, codes[0]), questions)


def _real(folder: Path, minutes: int) -> Iterator[Video]:
    ask = partial(_question, random.Random("real"))
    clothes = "a black T-shirt", "a pale shirt and jeans", "a grey cardigan", "a yellow raincoat"
    if room := _labelled(folder, *ROOM):
        visits = (7, 19), (25, 43), (51, 69), (77, 85), (93, 119), (125, 135)
        counts = "two", "four", "eight"
        questions = [
            ask("whole video", "How many people come to the table?", "six", counts, *visits),
            ask(
                "named time", "What is the person at 1:21 wearing?", clothes[0], clothes, visits[3]
            ),
        ]
        yield Video("real room", partial(shutil.copyfile, room), questions, real=True)

        (visitor,) = scatter(1, _stretches(minutes), seed=0)
        film, camera = Film(room, visitors_at_s=(129,)), Camera(fps=10)
        write = partial(record, minutes=minutes, events=[visitor], camera=camera, film=film)
        text = "What is the visitor wearing?"
        questions = [ask("brief event", text, clothes[1], clothes, _span(visitor))]
        yield Video("real room, lengthened", write, questions, real=True)
    if car_park := _labelled(folder, *CAR_PARK):
        text = "Two cars pass each other. One is pale. What colour is the other?"
        questions = [ask("brief event", text, "red", COLOURS, (15, 18))]
        yield Video("real car park", partial(shutil.copyfile, car_park), questions, real=True)


def _labelled(folder: Path, name: str, digest: str) -> Path | None:
    """Return the file, if it is in the folder or in its `real`, and is the labelled one."""
    for path in (folder / name, folder / "real" / name):
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest().startswith(digest):
            return path
    return None


def _question(
    rng: random.Random, kind: Kind, text: str, right: str, options: Sequence[str], *evidence: Span
) -> Question:
    first, second, third = rng.sample([option for option in options if option != right], 3)
    return Question(kind, text, right, (first, second, third), evidence)


def _balanced(chosen: Sequence[Video]) -> Iterator[Video]:
    """Give the right answers the letters in turn, so that a favourite letter scores as chance."""
    numbers = count()
    for video in chosen:
        placed = [replace(q, position=next(numbers) % len(LETTERS)) for q in video.questions]
        yield replace(video, questions=placed)


def _stretches(minutes: int) -> int:
    return minutes * 60 // STRETCH_S


def _span(event: Event) -> Span:
    return event.start_s, event.end_s


def _clock(time_s: int) -> str:
    minutes, seconds = divmod(time_s, 60)
    hours, rest = divmod(minutes, 60)
    return f"{hours}:{rest:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _title_at(slides: dict[str, Span], time_s: float) -> str:
    return next(title for title, (_, end_s) in slides.items() if time_s < end_s)


def _with_sign(footage: Path, text: str, colour: str, top: int) -> Iterator[av.VideoFrame]:
    for number, frame in enumerate(clips.filmed(footage)):
        picture = frame.to_image(width=SIGN_CLIP.width, height=SIGN_CLIP.height)
        if number >= SIGN_SHOWN_S[0] * clips.FPS:
            pen, left = ImageDraw.Draw(picture), 7 * number
            pen.rectangle((left, top, left + 340, top + 180), "white", colour, 16)
            pen.text((left + 170, top + 90), text, "black", ImageFont.load_default(56), "mm")
        yield av.VideoFrame.from_image(picture).reformat(format="yuv420p", dst_colorspace="ITU709")


def _write_lecture(slides: dict[str, Span], notice: Span, code: str, path: Path) -> None:
    @cache
    def stretch(title: str, noticed: tuple[bool, ...]) -> bytes:
        pictures = {False: draw_slide(title), True: draw_slide(title, code)}
        return encode((pictures[each] for each in noticed), SCREEN)

    def stretch_at(start_s: int) -> bytes:
        times_s = (start_s + number / SCREEN.fps for number in range(STRETCH_S * SCREEN.fps))
        noticed = tuple(notice[0] <= time_s < notice[1] for time_s in times_s)
        return stretch(_title_at(slides, start_s), noticed)

    length_s = round(max(end_s for _, end_s in slides.values()))
    join(map(stretch_at, range(0, length_s, STRETCH_S)), path)


def draw_slide(title: str, room: str = "") -> Image.Image:
    """Draw a title above a bar chart of its own, and a notice if there is a `room`."""
    picture, rng = Image.new("RGB", SCREEN.size, "white"), random.Random(title)
    pen = ImageDraw.Draw(picture)
    pen.text((40, 30), title, "navy", ImageFont.load_default(64))
    for left in range(40, 600, 80):
        pen.rectangle((left, rng.randrange(140, 300), left + 56, 330), "lightsteelblue")
    if room:
        pen.rectangle((150, 180, 490, 280), "firebrick")
        pen.text((320, 230), f"Room {room}", "white", ImageFont.load_default(56), "mm")
    return picture
