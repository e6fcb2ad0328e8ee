"""The playground's conversation: replies, stopping, limits, editing and tools."""

import json
import threading

import pytest
from playwright.sync_api import expect

from tests.support import media
from tests.support.faults import NEVER, QUICK, ROLE, Held, fails, hangs, open_request, streams
from tests.support.playground import Playground, says
from tests.support.replies import TIDE, markup
from tests.support.serving import wait_until
from tests.support.speech import Listener, talk
from tests.support.stand_in import StandIn, delta

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
CODE = 'if a < b:\n    print("<b>")'
MARKDOWN = f"""## Catch

| Port | Tonnes |
| --- | ---: |
| **Oban** | 12 |

1. First
2. Second, in `main.py` and clip.mov

```python
{CODE}
```

See [the chart](https://example.com/chart), ![a leak](https://example.com/a.png?secret=1) and
[a trap](javascript:alert(1))."""


def texts(backend):
    return [(each["role"], each["content"]) for each in backend.requests[-1]["messages"]]


@pytest.mark.firefox
def test_markdown_is_rendered_and_copied_and_loads_nothing(ui, backend):
    backend.answer = says(MARKDOWN)
    answer = ui.ask("A table, please").locator(".answer")
    expect(answer.get_by_role("heading")).to_have_text("Catch")
    expect(answer.get_by_role("cell")).to_have_text(["Oban", "12"])
    expect(answer.get_by_role("cell").last).to_have_attribute("align", "right")
    expect(answer.get_by_role("listitem")).to_have_count(2)
    expect(answer.get_by_role("link")).to_have_text(["the chart", "Image: a leak"])
    expect(answer.get_by_role("link").first).to_have_attribute("rel", "noopener noreferrer")
    expect(answer).to_contain_text("[a trap](javascript:alert(1))")
    assert answer.locator("img").count() == 0
    for button, copied in (("Copy code", CODE), ("Copy reply", MARKDOWN)):
        ui.button(button).click()
        expect(ui.button(button)).to_have_text("Copied")
        assert ui.clipboard() == copied


def test_a_reply_is_copied_where_there_is_no_clipboard_api(ui):
    ui.ask("Hi")
    ui.page.evaluate(
        """() => {
            window.real = navigator.clipboard;
            Object.defineProperty(navigator, "clipboard", {value: undefined});
        }"""
    )
    ui.button("Copy reply").click()
    assert ui.page.evaluate("real.readText()") == "Hello."


def test_the_models_words_and_file_names_stay_text(ui, backend):
    ui.configure(tools=json.dumps([TIDE]))
    content = f"{HOSTILE}</think>{HOSTILE}" + markup(HOSTILE, 1)
    backend.answer = streams(delta("stop", content=content))
    ui.attach(HOSTILE, media.image(4000, 3000))
    ui.ask(HOSTILE)
    ui.button("Chats").click()
    shown = ".answer", ".thought .text", ".call pre", ".file .name", ".user .text", "aside h3"
    for selector in (*shown, ".notes", ".reply-notes", "#chats li"):
        expect(ui[selector]).to_contain_text(HOSTILE)
    assert ui["img[src=x], body script"].count() == 0


def test_reasoning_streams_open_and_then_folds(ui, backend):
    thought = threading.Event()
    answer = delta("stop", content="</think>Done")
    backend.answer = streams(ROLE, delta(content="Let me *see*."), thought, answer)
    ui.send("Hi")
    expect(ui[".thought em"]).to_be_visible()
    thought.set()
    expect(ui[".answer"]).to_have_text("Done")
    expect(ui[".thought em"]).to_be_hidden()
    ui[".thought summary"].click()
    expect(ui[".thought .text"]).to_have_text("Let me see.")


@pytest.mark.firefox
def test_a_stopped_answer_is_unfinished_and_can_be_retried(ui, backend):
    backend.answer = says("So far", "hang")
    ui.send("Hi")
    expect(ui[".answer"]).to_have_text("So far")
    ui.button("Stop").click()
    expect(ui.reply).to_contain_text("Stopped. This reply is unfinished")
    wait_until(lambda: not backend.running)
    backend.answer = None
    ui.button("Retry").click()
    expect(ui[".answer"]).to_have_text("Hello.")
    assert texts(backend) == [("user", "Hi")]
    expect(ui.reply).not_to_contain_text("unfinished")


def test_an_answer_whose_backend_is_lost_is_not_sent_in_the_next_turn(open_playground, start):
    gateway = start(backend := StandIn(), routing={"max_resumes": 0}, timeouts=QUICK)
    ui = open_playground(gateway)
    backend.answer = says("Half of it", "drop")
    expect(ui.ask("First")).to_contain_text("This reply is unfinished")
    expect(ui[".answer"]).to_have_text("Half of it")
    expect(ui.button("Retry")).to_be_visible()
    backend.answer = None
    wait_until(lambda: gateway.answers("/ready"))
    ui.ask("Second")
    assert "Half of it" not in str(texts(backend))
    assert "First" in str(texts(backend))


def test_an_answer_that_a_filter_ends_is_unfinished(ui, backend):
    backend.answer = says("Half of it", delta("content_filter"))
    expect(ui.ask("Hi")).to_contain_text("early (content_filter). This reply is unfinished")


def test_the_media_of_an_unfinished_turn_gives_way_to_newer_media(open_playground, start):
    ui = open_playground(start((backend := StandIn(), {"limits": {"image": 1}})))
    backend.answer = hangs
    ui.attach("wrong.jpg", media.image(number=1))
    ui.send("What is it?")
    wait_until(lambda: ui.reply.count() and backend.running)
    ui.prompt.press("Escape")
    expect(ui.reply).to_contain_text("Stopped.")
    backend.answer = None
    ui.attach("right.jpg", media.image(number=2))
    expect(ui.ask("I meant this").locator(".losses")).to_contain_text("wrong.jpg: this earlier")
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [2]


@pytest.mark.parametrize(
    ("status", "body", "told"),
    [
        (
            200,
            'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n',
            "connection to the gateway broke",
        ),
        (502, "<html>Bad Gateway</html>", "a proxy in front of it, answered 502"),
    ],
)
def test_a_proxy_that_cuts_the_stream_or_answers_for_itself(ui, status, body, told):
    ui.page.route("**/chat/completions*", lambda route: route.fulfill(status=status, body=body))
    ui.send("Hi")
    expect(ui.page.get_by_role("alert")).to_contain_text(told)


def test_a_failure_gives_the_message_back(ui, backend):
    backend.answer = fails(400, "No room.")
    ui.attach("a.jpg", media.image())
    ui.send("Keep me")
    expect(ui.problem).to_have_text("No room.")
    expect(ui.prompt).to_have_value("Keep me")
    expect(ui.drafted.locator(".name")).to_have_text("a.jpg")
    backend.answer = None
    ui.page.route("**/chat/completions*", lambda route: route.abort(), times=1)
    ui.button("Send").click()
    expect(ui.problem).to_contain_text("The gateway cannot be reached.")
    ui.button("Try again").click()
    expect(ui[".answer"]).to_have_text("Hello.")
    assert len(backend.requests[-1]["messages"]) == len(backend.seen) == 1


def test_a_message_costs_one_request_and_goes_after_the_wait(open_playground, start):
    keys = [{"name": "a", "key": "secret", "requests_per_minute": 12}]
    gateway = start(StandIn(), keys=keys).with_key("secret")
    ui = open_playground(gateway, "secret")
    counted = []
    ui.page.on("request", lambda request: request.method == "POST" and counted.append(request.url))

    def spend_and_send():  # again, if a slow machine has let the limit refill
        wait_until(lambda: gateway.send("/v1/files").status == 429)
        ui.send("Hi")
        ui.wait_until_idle()
        return ui.problem.is_visible()

    wait_until(spend_and_send)
    expect(ui.problem).to_contain_text("12 requests a minute")
    expect(ui["#remedy"]).to_contain_text("The wait is over")
    counted.clear()
    expect(ui.ask("Hi").locator(".answer")).to_have_text("Hello.")
    assert len(counted) == 1


@pytest.mark.firefox
def test_a_double_click_on_send_gives_one_answer(ui, backend):
    go_on = threading.Event()
    backend.answer = says("One", go_on, delta("stop", content=" answer"))
    before, place = len(backend.requests), ui.button("Send").bounding_box()
    ui.prompt.fill("Hi")
    ui.button("Send").dblclick(delay=50)
    expect(ui.button("Stop")).to_be_visible()
    assert ui.button("Send").bounding_box() == place
    go_on.set()
    expect(ui[".answer"]).to_have_text(["One answer"])
    assert len(backend.requests) == before + 1


def test_each_step_of_a_long_recording_is_shown(open_playground, start):
    keys = {"max_audio_s": 10, "limits": {"audio": 1}, "max_in_flight": 1}
    gateway = start((backend := Listener(), keys))
    ui = open_playground(gateway)
    uploads = []
    ui.page.route("**/v1/files", lambda route: uploads.append(route))
    backend.answer = held = Held()
    with open_request(gateway, stream=True):
        wait_until(lambda: held.running)
        backend.answer = None
        ui.attach("meeting.wav", talk(30), "audio/wav")
        ui.send("Summarize it")
        expect(ui.page.get_by_label("Upload of meeting.wav", exact=True)).to_be_visible()
        expect(ui["#sending"]).to_be_visible()
        wait_until(lambda: ui["#sending"].is_visible() and uploads)[0].continue_()
        expect(ui[".status"]).to_contain_text("Waiting in the queue")
        expect(ui[".status .done"]).to_have_text("Preparing the media")
        expect(ui[".status"]).to_contain_text("Transcribing: 0:00 of 1:00")
        backend.delay_s = lambda text: 0 if text.startswith("w0 ") else 60
        held.free = True
    expect(ui[".status"]).to_contain_text("Transcribing: 0:0")
    expect(ui[".status progress"]).not_to_have_js_property("value", 0)


def test_regenerating_replaces_the_reply_unless_it_fails(ui, backend):
    ui.ask("First")
    ui.ask("Second")
    backend.answer = fails(400, "No.")
    ui.button("Regenerate").click()
    expect(ui.problem).to_have_text("No.")
    expect(ui[".answer"]).to_have_text(["Hello.", "Hello."])
    backend.answer = says("Better.")
    ui.button("Regenerate").click()
    expect(ui[".answer"]).to_have_text(["Hello.", "Better."])
    assert texts(backend) == [("user", "First"), ("assistant", "Hello."), ("user", "Second")]


@pytest.mark.firefox
def test_the_last_message_is_edited_with_its_clip_and_the_draft_waits(ui, backend):
    ui.attach("a.mp4", media.video(6), "video/mp4")
    ui.ask("Frist")
    ui.prompt.fill("A later thought")
    ui.button("Edit").click()
    ui.set_options("a.mp4", start_s="1")
    ui.button("Cancel").click()
    expect(ui.prompt).to_have_value("A later thought")
    expect(ui[".user .file"]).not_to_contain_text("to the end")

    ui.button("Edit").click()
    expect(ui.prompt).to_have_value("Frist")
    ui.set_options("a.mp4", start_s="0:04")
    backend.answer = fails(400, "No.")
    ui.send("First")
    expect(ui.problem).to_have_text("No.")
    expect(ui[".user .text"]).to_have_text("Frist")
    backend.answer = says("Edited.")
    ui.button("Send").click()
    expect(ui[".answer"]).to_have_text(["Edited."])
    expect(ui[".user .text"]).to_have_text(["First"])
    expect(ui.prompt).to_have_value("A later thought")
    assert backend.seen[0].times[0] == 4


def test_a_tools_result_has_several_lines_and_outlasts_a_failure(ui, backend):
    ui.configure(tools=json.dumps([TIDE]))
    backend.answer = says(markup("Oban", 2))
    expect(ui.ask("Tide?").locator(".call pre")).to_have_text('{"port": "Oban", "days": 2}')
    result = ui.page.get_by_label("Result of get_tide")
    result.press_sequentially("4 m\n5 m")
    backend.answer = fails(400, "No.")
    ui.button("Send results").click()
    expect(ui.problem).to_have_text("No.")
    backend.answer = None
    result.press("Control+Enter")
    expect(ui[".answer"].last).to_have_text("Hello.")
    _, answered, told = backend.requests[-1]["messages"]
    call_id = answered["tool_calls"][0]["id"]
    assert told == {"role": "tool", "tool_call_id": call_id, "content": "4 m\n5 m"}


def test_mistaken_settings_and_a_reply_that_is_cut_off_say_what_to_do(ui, backend):
    for values, told in (({"tools": "[{"}, "Mend them"), ({"tools": "", "key": "k…"}, "Paste it")):
        ui.configure(**values)
        ui.send("Hi")
        expect(ui.problem).to_contain_text(told)
        expect(ui.prompt).to_have_value("Hi")
    ui.configure(key="")
    backend.answer = says("A long", delta("length"))
    expect(ui.ask("Hi")).to_contain_text("cut off at the token limit")


def test_the_page_asks_for_a_key_and_says_when_it_is_wrong(visit, start):
    page = visit(start(StandIn(), keys=[{"name": "a", "key": "secret"}], timeouts=NEVER))
    Playground(page).attach("a.jpg", media.image())
    expect(page.locator("#attachments")).to_contain_text("Enter a key under Settings")
    page.get_by_role("button", name="Enter it").click()
    page.keyboard.insert_text("wrong")
    expect(page.locator("#fleet")).not_to_contain_text("needs an API key")
    expect(page.locator("#fleet")).to_contain_text("Enter a key under Settings")
    page.get_by_label("API key").fill("secret")
    expect(page.locator("#fleet .name")).to_have_text("a")
    expect(page.locator("#needs-key")).to_be_hidden()
    page.get_by_role("button", name="Done").click()
    expect(page.get_by_role("button", name="View a.jpg")).to_be_visible()
