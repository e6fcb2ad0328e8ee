"""The pages, as a person uses them."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.support import media, scenes
from tests.support.commands import run
from tests.support.faults import QUICK, ROLE, fails, streams
from tests.support.replies import TIDE, markup
from tests.support.serving import WebServer, wait_until
from tests.support.stand_in import StandIn, delta

expect.set_options(timeout=30_000)
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def visit(tab):
    """No page may throw, break its content policy or ask any other host for anything."""
    faults, asked, opened = [], [], []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    tab.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))

    def visit(gateway, path="/"):
        opened.append(gateway.url)
        tab.goto(gateway.url + path)
        if path == "/":
            expect(tab.get_by_label("Model")).to_have_value("omni")
        return tab

    yield visit
    assert faults == []
    assert [url for url in asked if not url.startswith((*opened, "data:"))] == []


@pytest.fixture
def page(visit, gateway, backend):
    return visit(gateway)


def attach(page, name, data, mime="application/octet-stream"):
    page.locator("#picker").set_input_files({"name": name, "mimeType": mime, "buffer": data})


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def ask(page, text):
    before = page.locator("article.assistant footer").count()
    send(page, text)
    expect(page.locator("article.assistant footer")).to_have_count(before + 1)
    return page.locator("article.assistant").last


def configure(page, **values):
    page.get_by_role("button", name="Settings").click()
    for name, value in values.items():
        page.locator(f"#settings [name={name}]").fill(value)
    page.get_by_role("button", name="Done").click()


def test_a_video_shows_its_frames_tokens_and_route_and_a_follow_up_keeps_it(page, backend):
    attach(page, "screen.mp4", scenes.screen(scenes.LIGHT, (41, 47, 43))[0], "video/mp4")
    answer = ask(page, "What changes?")
    expect(answer.locator(".answer")).to_have_text("Hello.")
    (video,) = backend.seen
    assert page.locator(".strip .kept").all_inner_texts() == [f"{t:.1f} s" for t in video.times]
    assert page.locator(".marks i").count() == 30 > len(video.times)
    before, after = (
        int(page.locator(f"b.{n}").inner_text().replace(",", "")) for n in ("before", "after")
    )
    assert f"{100 * (before - after) // before}% fewer" in page.locator(".tokens").inner_text()
    expect(page.locator(".route .chosen")).to_contain_text("only backend")
    expect(page.locator(".notes")).to_contain_text("screen.mp4: ")
    page.get_by_label("Time").fill("3.2")
    expect(page.locator("figcaption")).to_contain_text("dropped as still")

    ask(page, "And then?")
    assert backend.seen[0].data == video.data
    assert [m["role"] for m in backend.requests[-1]["messages"]] == ["user", "assistant", "user"]


def test_a_newcomer_tries_the_sample_and_starts_again(page, backend):
    page.get_by_role("button", name="Try a sample video").click()
    expect(page.locator("#attachments .name")).to_have_text("sample.mp4")
    ask(page, "What happens?")
    assert [item.kind for item in backend.seen] == ["video", "audio"]
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#welcome")).to_be_visible()
    ask(page, "Hi")
    assert backend.requests[-1]["messages"] == [{"role": "user", "content": "Hi"}]


def test_reasoning_streams_open_and_folds_and_stop_ends_the_model(page, backend):
    backend.answer = streams(
        ROLE, delta(content="Let me see."), 2.0, delta(content="</think>So far"), "hang"
    )
    send(page, "Hi")
    reasoning = page.locator(".thought .text")
    expect(reasoning).to_be_visible()
    expect(page.locator(".answer")).to_have_text("So far")
    expect(reasoning).to_be_hidden()
    page.locator(".thought summary").click()
    expect(reasoning).to_have_text("Let me see.", use_inner_text=True)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("article .error")).to_have_text("Stopped.")
    wait_until(lambda: not backend.running)


def test_a_tool_call_is_shown_and_its_result_goes_back(page, backend):
    configure(page, tools=json.dumps([TIDE]))
    backend.answer = streams(delta("stop", content="Hm.</think>" + markup("Oban", 2)))
    expect(ask(page, "Tide?").locator(".call pre")).to_have_text('{"port": "Oban", "days": 2}')
    backend.answer = None
    page.get_by_label("Result of get_tide").fill("4 m")
    page.get_by_role("button", name="Send results").click()
    expect(page.locator(".answer").last).to_have_text("Hello.")
    _, answered, told = backend.requests[-1]["messages"]
    assert told == {
        "role": "tool",
        "tool_call_id": answered["tool_calls"][0]["id"],
        "content": "4 m",
    }


TRANSFER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], `${kind}.jpg`, {type: "image/jpeg"}));
    const options = {dataTransfer: data, clipboardData: data, bubbles: true};
    document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def test_files_are_dropped_pasted_and_removed(page, backend):
    for number, kind in enumerate(("drop", "paste")):
        page.evaluate(TRANSFER, [kind, list(media.image(number=number))])
    attach(page, "extra.jpg", media.image(number=9))
    page.get_by_label("Remove extra.jpg").click()
    ask(page, "")
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [0, 1]


def test_what_the_microphone_hears_reaches_the_model(page, backend):
    page.get_by_role("button", name="Record").click()
    expect(page.locator("#record")).to_have_text("Stop 0:03")
    ask(page, "What do I say?")
    (sound,) = backend.seen
    assert 600 <= media.pitch(sound.samples) <= 660
    expect(page.locator("#record")).to_have_text("Record")


def test_the_models_words_and_file_names_stay_text(page, backend):
    configure(page, tools=json.dumps([TIDE]))
    backend.answer = streams(
        delta("stop", content=f"{HOSTILE}</think>{HOSTILE}" + markup(HOSTILE, 1))
    )
    attach(page, HOSTILE, media.image(4000, 3000))
    ask(page, HOSTILE)
    selectors = (
        ".answer",
        ".thought .text",
        ".call pre",
        ".file .name",
        ".user .text",
        "h3",
        ".notes",
    )
    for selector in selectors:
        expect(page.locator(selector)).to_contain_text(HOSTILE)
    assert page.locator("img[src=x], body script").count() == 0


@pytest.mark.parametrize("language", ["curl", "Python"])
def test_a_copied_request_runs_and_sends_the_same(page, backend, tmp_path, language):
    name, text = 'it\'s; a,"$(b)" \\.jpg', "@x 'a' \"b\" $(touch c) `d` \\n é\u2028\n;type=x"
    (tmp_path / name).write_bytes(media.image(number=7))
    configure(
        page, system=text, key="secret", max_tokens="50", tools=json.dumps([TIDE | {"x": None}])
    )
    page.get_by_label("Thinking").select_option("false")
    for turn in ("First", text):
        attach(page, name, media.image(number=7))
        ask(page, turn)
    sent = backend.requests.pop()
    page.get_by_role("button", name=f"Copy as {language}").click()
    expect(page.locator("#snippet h2")).to_have_text(f"Copied as {language}")
    program = page.evaluate("navigator.clipboard.readText()")
    runner = "sh" if language == "curl" else sys.executable
    done = run(runner, "-c", program, cwd=tmp_path, env={"OMNI_GATEWAY_API_KEY": "secret"})
    assert "Hello." in done.stdout, done.stdout + done.stderr
    assert (
        backend.requests[-1] | {"stream": True, "stream_options": {"include_usage": True}} == sent
    )
    assert "secret" not in program
    assert len(list(tmp_path.iterdir())) == 1


def test_a_failure_gives_the_message_back_and_a_bad_file_says_why(page, backend):
    backend.answer = fails(400, "No room.")
    attach(page, "a.jpg", media.image())
    send(page, "Keep me")
    expect(page.locator("#problem")).to_have_text("No room.")
    expect(page.get_by_label("Message")).to_have_value("Keep me")
    expect(page.locator("#attachments .name")).to_have_text("a.jpg")
    backend.answer = None
    attach(page, "broken.mp4", bytes(range(256)))
    expect(page.locator("#attachments .error")).to_contain_text("known format")
    page.get_by_label("Remove broken.mp4").click()
    ask(page, "Keep me")
    assert len(backend.requests[-1]["messages"]) == 1
    assert len(backend.seen) == 1


def test_the_fleets_health_is_live_and_a_short_retention_is_no_obstacle(visit, start):
    second = StandIn()
    page = visit(start(StandIn(), second, timeouts=QUICK, store={"ttl_s": 600}))
    expect(page.locator("#fleet .figure")).to_have_text(["up", "up"])
    second.stop()
    expect(page.locator("#fleet .figure")).to_have_text(["up", "down"])
    attach(page, "a.jpg", media.image())
    ask(page, "Hi")
    expect(page.locator(".route .passed")).to_contain_text("It is down.")


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 740})
    attach(page, "long" * 40 + ".mp4", media.video(9))
    ask(page, "word" * 60)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_api_page_shows_routes_with_their_schemas(visit, gateway):
    page = visit(gateway, "/docs")
    page.locator(".opblock-summary", has_text="/v1/audio/transcriptions").click()
    expect(page.locator(".opblock.is-open")).to_contain_text("response_format")
    assert page.locator(".errors-wrapper").count() == 0


def test_the_api_page_can_send_a_chat_form_with_a_file(visit, gateway, backend):
    page = visit(gateway, "/docs")
    page.locator(".opblock-summary", has_text="/v1/chat/completions").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_label("Request content type").select_option("multipart/form-data")
    page.get_by_role("button", name="Add string item").click()
    photo = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": media.image()}
    page.locator("input[type=file]").set_input_files(photo)
    page.locator("[data-property-name=model] input[type=text]").fill("omni")
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("Hello.")
    assert [item.kind for item in backend.seen] == ["image"]


def test_both_pages_ask_for_a_key_and_then_work(tab, start):
    gateway = start(StandIn(), keys=[{"name": "a", "key": "secret"}])
    tab.goto(gateway.url)
    expect(tab.locator("#fleet")).to_contain_text("Enter a key under Settings")
    tab.locator("#open-settings").click()
    tab.get_by_label("API key").fill("secret")
    expect(tab.locator("#fleet .name")).to_have_text("a")
    tab.goto(f"{gateway.url}/docs")
    tab.get_by_label("API key").fill("secret")
    tab.get_by_role("button", name="Open").click()
    expect(tab.locator(".opblock-summary", has_text="/metrics")).to_be_visible()


def test_another_site_cannot_post_a_form_or_a_blind_request(tab, start, request):
    backend, site = StandIn(), WebServer([]).start()
    request.addfinalizer(site.stop)
    gateway = start(backend)
    tab.goto(site.url)
    before = len(backend.requests)
    post = """url => {
        const form = new FormData();
        form.set("prompt", "Hi");
        const bodies = [form, '{"messages": [{"role": "user", "content": "Hi"}]}'];
        return Promise.all(bodies.map(body => fetch(url, {method: "POST", mode: "no-cors", body})));
    }"""
    tab.evaluate(post, f"{gateway.url}/v1/chat/completions")
    wait_until(lambda: gateway.metric("requests_total", error="origin_not_allowed") == 2)
    assert len(backend.requests) == before


def test_a_browser_lets_only_a_listed_site_read_a_reply(tab, start):
    sites = WebServer([]).start(), WebServer([]).start()
    gateway = start(StandIn(), server={"cors_origins": [sites[0].url]})
    call = """url => fetch(url, {
        method: "POST", headers: {authorization: "Bearer a"}, body: '{"input": "Hi"}'
    }).then(reply => reply.headers.get("x-gateway-backend"), () => "blocked")"""
    outcomes = []
    for site in sites:
        tab.goto(site.url)
        outcomes.append(tab.evaluate(call, f"{gateway.url}/v1/responses"))
        site.stop()
    assert outcomes == ["a", "blocked"]
