"""The playground's own parsers and its Markdown updates, run in the browser on many inputs."""

import json
import random

import pytest

from tests.support.long_replies import SHAPES

PIECES = (
    *("text", "more text", "**bold", "bold**", "`code`", "[a][ref]", "<b>", "# Title", "==="),
    *("- item", "  - inner", "1. one", "2. two", "> quote", ">", "---", "    indented", "", ""),
    *("| a | b |", "| - | -: |", "| 1 | 2 |", "```", "```py", "~~~", "[ref]: https://example.com"),
)
GROW = """async ([text, cuts]) => {
    const { Markdown } = await import("/static/playground/chat/markdown.js");
    const [grown, whole] = [document.createElement("div"), document.createElement("div")];
    const markdown = new Markdown(grown);
    const html = (node) => node.innerHTML.replace(/>\\n+(?=<)/g, ">");
    for (const cut of [...cuts, text.length]) markdown.update(text.slice(0, cut), false);
    const streamed = html(grown);
    markdown.update(text, true);
    new Markdown(whole).update(text, true);
    return [streamed, html(grown), html(whole)];
}"""
COUNT_NEW_ELEMENTS = """async (text) => {
    const { Markdown } = await import("/static/playground/chat/markdown.js");
    const node = document.createElement("div");
    let built = 0;
    const count = (piece) => { built += piece.querySelectorAll("*").length; };
    const markdown = new Markdown(node, count);
    for (let cut = 0; cut < text.length; cut += 2000) markdown.update(text.slice(0, cut), false);
    markdown.update(text, true);
    return built / node.querySelectorAll("*").length;
}"""

READ_STREAM = """async ([bytes, cuts]) => {
    const { chat } = await import("/static/playground/api.js");
    const edges = [0, ...cuts, bytes.length];
    const pieces = edges.slice(1).map((end, at) => new Uint8Array(bytes.slice(edges[at], end)));
    const start = (out) => {
        for (const piece of pieces) out.enqueue(piece);
        out.close();
    };
    const real = window.fetch;
    window.fetch = async (url, options) =>
        url.includes("chat") ? new Response(new ReadableStream({ start })) : real(url, options);
    return Array.fromAsync(chat({}, new AbortController().signal)).finally(() => {
        window.fetch = real;
    });
}"""


@pytest.fixture
def call(ui):
    """Call a module's function on each of some inputs."""
    script = """async ([module, name, inputs]) => {
        const exported = await import(`/static/playground/${module}.js`);
        return inputs.map((input) => exported[name](input));
    }"""
    return lambda module, name, inputs: ui.page.evaluate(script, [module, name, list(inputs)])


def test_markdown_that_grows_ends_as_it_would_have_been_rendered_whole(ui):
    for seed in range(300):
        rng = random.Random(seed)
        text = rng.choice(("\n", "\r\n")).join(rng.choices(PIECES, k=rng.randint(1, 30)))
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, 40)))
        streamed, ended, whole = ui.page.evaluate(GROW, [text, cuts])
        assert ended == whole, text
        if "[ref]:" not in text:  # a definition reaches other blocks only at the end
            assert streamed == whole, text


def test_a_long_reply_builds_each_element_about_once(ui):
    ratios = {
        name: ui.page.evaluate(COUNT_NEW_ELEMENTS, write(20_000)) for name, write in SHAPES.items()
    }
    del ratios["paragraph"]  # one element, which every update replaces
    assert max(ratios.values()) < 2, ratios


def test_a_stream_gives_the_same_events_wherever_it_is_cut(ui):
    sent = [["progress", {"step": "media"}], ["data", {"text": "\u00e9\u2028\U0001f41f\ndata: {"}]]
    heads = {"data": "data:", "progress": ": progress"}
    lines = [f"{heads[name]} {json.dumps(value, ensure_ascii=False)}" for name, value in sent]
    stream = "\n\n".join([": keep-alive", *lines, "data: [DONE]", ""]).encode()
    for seed in range(100):
        cuts = sorted(random.Random(seed).choices(range(len(stream)), k=seed))
        assert ui.page.evaluate(READ_STREAM, [list(stream), cuts]) == sent, cuts


def test_times_are_read_as_people_type_them(call):
    good = {"90": 90, " 1:30 ": 90, "01:02:03.5": 3723.5, "1,5": 1.5, "1:02,5": 62.5, ".5": 0.5}
    good |= {"90 S": 90, "1m30s": 90, "1h 2min 3 sec": 3723, "2m": 120, "75:00": 4500, "0": 0}
    assert call("units", "parseTime", good) == list(good.values())
    bad = "", "soon", "-1", "1:75", "1:2", "1,200", "1.2.3", "1:61:00", "1e3", "s", ":30"
    assert all(value != value for value in call("units", "parseTime", bad))  # NaN


def test_every_time_that_the_page_writes_is_read_back(call):
    rng = random.Random(0)
    times = [rng.randrange(10 ** rng.randint(1, 6)) / 10 for _ in range(500)]
    assert call("units", "parseTime", call("units", "moment", times)) == pytest.approx(times)
    assert call("units", "parseTime", call("units", "clock", times)) == list(map(int, times))


def test_references_are_found_in_prose_and_other_numbers_are_not(call):
    cases = {
        "At 1:05, then 1:02:03.5.": [65, 3723.5],
        "[0:10-0:20] and (12.5s)": [10, 20, 12.5],
        "From 10 to 20 seconds, and 30\u201340 s": [10, 20, 30, 40],
        "at 2 minutes and 5 seconds, 1m30s": [125, 90],
        "Time:12 s": [],
        "It lasts 12 seconds, for about 3-4 s, 5 s later, a 9-second clip": [],
        "At 10:30 am, in the 1990s, 16:9, 5 slides, 3 sheep, v1.2s, 1,200 s, $5s": [],
        "127.0.0.1:8080 and 00:11:22:33:44": [],
        "Page 3, p. 4, pp. 5-7, Slide 8": ["p3", "p4", "p5", "p7", "p8"],
        "pages 1, 2, and 9; on page 3, 12 boats": ["p1", "p2", "p9", "p3"],
        "a homepage 3, step. 4": [],
    }
    found = call("chat/references", "findReferences", cases)
    named = [[each.get("seconds") or f"p{each['page']}" for each in refs] for refs in found]
    assert dict(zip(cases, named, strict=True)) == cases


def test_references_in_any_text_are_in_order_and_apart(call):
    rng = random.Random(0)
    parts = "1", "30", ":", ".", ",", " ", "-", "s", "page ", "pages ", " to ", " and ", "m", "p."
    texts = ["".join(rng.choices(parts, k=30)) for _ in range(2000)]
    for text, found in zip(texts, call("chat/references", "findReferences", texts), strict=True):
        edges = [each[edge] for each in found for edge in ("start", "end")]
        assert edges == sorted(edges), text
