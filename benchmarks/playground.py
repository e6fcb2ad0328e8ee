"""Measure how smoothly the playground shows a long reply and scrolls a filmstrip.

The peer for a reply is Open WebUI, in the same Chromium and in front of the same gateway. The peer
for the filmstrip is the same page at rest. Run it with scripts/benchmark-playground.
"""

import argparse
import shutil
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from benchmarks.cost.figures import Figure, table
from tests.support.faults import ROLE, streams
from tests.support.long_replies import CHARS_A_TOKEN, SHAPES
from tests.support.open_webui import running_open_webui
from tests.support.playground import NO_THINKING, Playground
from tests.support.searching import long_video
from tests.support.serving import running_gateway
from tests.support.stand_in import StandIn, delta

TOKENS_A_S, TOKENS_A_PAUSE = 1000, 20
MOST_S = 600  # for one reply
END = "THE-END"
# A page that is busy draws no frame, so the gaps between frames are its stalls.
WATCH = """() => {
    window.gaps = [];
    let last = performance.now();
    const frame = () => {
        const now = performance.now();
        gaps.push(now - last);
        last = now;
        requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
}"""
SHOWS_END = "([selector, end]) => document.querySelector(selector)?.textContent.includes(end)"
SCROLL = """async (step) => {
    const strip = document.querySelector(".strip");
    [strip.scrollLeft, window.gaps] = [0, []];
    for (let frame = 0; frame < 300; frame++) {
        strip.scrollLeft += (step * strip.scrollWidth) / 300;
        await new Promise(requestAnimationFrame);
    }
    return gaps;
}"""


def paced(text: str) -> list[object]:
    """Return a reply's events, a token to each, with pauses that give TOKENS_A_S."""
    events: list[object] = [ROLE, delta(content=NO_THINKING)]
    for number, at in enumerate(range(0, len(text), CHARS_A_TOKEN)):
        events.append(delta(content=text[at : at + CHARS_A_TOKEN]))
        if not number % TOKENS_A_PAUSE:
            events.append(TOKENS_A_PAUSE / TOKENS_A_S)
    return [*events, delta("stop", content=f"\n\n{END}")]


def stalls(page: Page, prompt: str, answer: str) -> tuple[float, float]:
    """Ask a question. Return the longest gap between frames in ms, and the seconds to its end."""
    page.locator(prompt).fill("Write it all out.")
    page.wait_for_timeout(2000)
    page.evaluate(WATCH)
    page.keyboard.press("Enter")
    page.wait_for_function(SHOWS_END, arg=[answer, END], polling=250, timeout=1000 * MOST_S)
    took_s = sum(page.evaluate("gaps")) / 1000
    page.wait_for_timeout(1000)  # for the work that follows the last token
    return max(page.evaluate("gaps")), took_s


def filmstrip(page: Page, runs: int) -> Figure:
    ui, figure = (
        Playground(page),
        Figure("256 frames, scrolled from end to end", "slowest frame, ms"),
    )
    ui.attach("long.mp4", long_video(), "video/mp4")
    ui.set_options("long.mp4", max_frames="256", prune=True)
    ui.ask("What happens?")
    assert ui[".strip > *"].count() == 256
    page.wait_for_timeout(2000)
    page.evaluate(WATCH)
    for _ in range(runs):
        for subject, step in (("playground", 1), ("at rest", 0)):
            figure.add(subject, max(page.evaluate(SCROLL, step)))
    return figure


def main(tokens: int, runs: int, shapes: list[str], *, with_peer: bool) -> None:
    backend, figures = StandIn(max_model_len=2**20).start(), []
    with ExitStack() as stack:
        stack.callback(backend.stop)
        folder = Path(stack.enter_context(TemporaryDirectory()))
        config = {"backends": [{"url": backend.url}], "store": {"dir": folder / "store"}}
        gateway = stack.enter_context(running_gateway(**config))
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        subjects = {"playground": (gateway.url, "#prompt", ".answer")}
        if with_peer:
            peer = stack.enter_context(running_open_webui(gateway, folder, background_tasks=False))
            subjects["Open WebUI"] = peer.url, "#chat-input", "#response-content-container"
            with browser.new_page() as page:
                page.goto(peer.url)
                page.get_by_role("button", name="Okay, Let's Go!").click()
                page.wait_for_timeout(2000)
        with browser.new_page() as page:
            page.goto(gateway.url)
            figures.append(filmstrip(page, runs))
        for shape in shapes:
            backend.answer = streams(*paced(SHAPES[shape](tokens)))
            pair = Figure(shape, "longest stall, ms"), Figure(shape, "until all is shown, s")
            for _, (subject, (url, *selectors)) in product(range(runs), subjects.items()):
                with browser.new_page() as page:
                    page.goto(url)
                    for figure, value in zip(pair, stalls(page, *selectors), strict=True):
                        figure.add(subject, value)
            figures += pair
    print(table(figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave Open WebUI out")
    given = parser.parse_args()
    main(given.tokens, given.runs, given.shapes, with_peer=not given.alone)
