"""Take docs/playground.png. The backends are stand-ins, so the reply is scripted.

After scripts/browser: .venv/bin/python -m scripts.make_screenshot
"""

import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import sync_playwright

from tests.support.faults import streams
from tests.support.scenes import encode
from tests.support.serving import running_gateway
from tests.support.stand_in import StandIn, delta

OUT = Path(__file__).parent.parent / "docs/playground.png"
SLIDES = (
    (0, "Harbour report", "#14406b", (3, 4, 4, 5)),
    (11, "Boats each month", "#0f6b5c", (3, 5, 8, 10)),
    (27, "Catch in tonnes", "#7a3b69", (9, 7, 4, 3)),
    (44, "Next year's berths", "#9a4d16", (4, 6, 6, 9)),
)
FLEET = {
    "spark": {"profile": "dgx-spark", "max_model_len": 131072},
    "b200": {"profile": "b200", "max_model_len": 16384},
    "nano": {"family": "nemotron-nano"},
}
QUESTION = "What does this talk cover, and when?"
REPLY = (
    "Four slides, each with a bar chart. List them with their times.</think>"
    "It is a harbour's **yearly report**, in four slides.\n\n"
    "| Time | Slide | What it shows |\n| --- | --- | --- |\n"
    "| 0:00 | Harbour report | A short overview |\n"
    "| 0:11 | Boats each month | A steady rise |\n"
    "| 0:27 | Catch in tonnes | A fall of two thirds |\n"
    "| 0:44 | Next year's berths | More than twice as many |\n\n"
    "More boats are landing less fish. To cut out that part:\n\n"
    "```sh\nffmpeg -ss 11 -to 44 -i harbour-talk.mp4 boats.mp4\n```"
)


@cache
def slide(number, grown):
    _, title, colour, bars = SLIDES[number]
    picture = Image.new("RGB", (1280, 720), colour)
    pen = ImageDraw.Draw(picture)
    pen.text((90, 60), title, "white", ImageFont.load_default(110))
    for at, height in enumerate(bars):
        left = 110 + 280 * at
        pen.rectangle((left, 650 - 40 * height * grown, left + 200, 660), "#f4efe2")
    return np.asarray(picture)


def draw(time_s):
    number = sum(time_s >= start for start, *_ in SLIDES) - 1
    return slide(number, min(1, (time_s - SLIDES[number][0] + 1) / 2))


def main(out=OUT, scheme="dark", width="1400", height="960"):
    backends = [StandIn().start() for _ in FLEET]
    for backend in backends:
        backend.answer = streams(delta(content=REPLY[:60]), 1.2, delta("stop", content=REPLY[60:]))
    entries = [
        {"name": name, "url": backend.url, "reasoning_parser": False} | keys
        for backend, (name, keys) in zip(backends, FLEET.items(), strict=True)
    ]
    with (
        TemporaryDirectory() as folder,
        running_gateway(backends=entries, store={"dir": folder}) as gateway,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        size = {"width": int(width), "height": int(height)}
        page = browser.new_page(viewport=size, color_scheme=scheme, device_scale_factor=1.5)
        page.goto(gateway.url)
        talk = {"name": "harbour-talk.mp4", "mimeType": "video/mp4", "buffer": encode(draw, 60)}
        page.locator("#picker").set_input_files(talk)
        page.get_by_label("Message").fill(QUESTION)
        page.get_by_role("button", name="Send").click()
        page.locator("article footer").wait_for()
        page.get_by_role("link", name="0:27").click()
        page.get_by_label("Message").focus()
        page.wait_for_timeout(2500)
        page.screenshot(path=out, full_page=True)
    for backend in backends:
        backend.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
