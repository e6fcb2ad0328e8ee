"""What the playground shows of a reply's media, and reaching it by phone or keyboard."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import documents, media, scenes
from tests.support.browser import accessibility_faults
from tests.support.faults import QUICK
from tests.support.playground import says
from tests.support.replies import TIDE, markup
from tests.support.searching import Searcher, long_video, spans
from tests.support.stand_in import StandIn

PHONE = {"width": 360, "height": 740}


def link(ui, name):
    return ui.reply.get_by_role("link", name=name, exact=True)


def test_a_video_shows_its_frames_tokens_and_route_and_a_follow_up_keeps_it(ui, backend):
    ui.attach("screen.mp4", scenes.screen(scenes.LIGHT, (41, 47, 43))[0], "video/mp4")
    expect(ui.ask("What changes?").locator(".reply-notes")).to_contain_text("were still")
    (video,) = backend.seen
    expect(ui[".strip .kept"]).to_have_text([f"{time:.1f} s" for time in video.times])
    expect(ui[".legend strong"]).to_have_text(f"{len(video.times)} of 30 frames")
    before, after = (int(ui[f"b.{n}"].inner_text().replace(",", "")) for n in ("before", "after"))
    expect(ui[".tokens"]).to_contain_text(f"{100 * (before - after) // before}% fewer")
    expect(ui[".route .chosen"]).to_contain_text("only backend")
    ui.page.get_by_label("Time").fill("3.2")
    expect(ui[".caption"]).to_contain_text("dropped as still")
    expect(ui.ask("And then?")).not_to_contain_text("were still")
    assert backend.seen[0].data == video.data


def test_a_thinned_video_shows_its_loss_beside_every_answer(ui):
    ui.attach("long.mp4", long_video(), "video/mp4")
    ui.set_options("long.mp4", max_frames="32", prune=True)
    for question in ("What happens?", "And then?"):
        expect(ui.ask(question).locator(".losses")).to_contain_text(
            "long.mp4: the video was thinned"
        )
    expect(ui[".legend strong"]).to_have_text("32 of 600 frames")


@pytest.mark.firefox
def test_the_player_the_filmstrip_and_the_answers_times_follow_each_other(ui, backend):
    backend.answer = says("At 0:04 and at 6.5 s, for 2 seconds. Nothing at 9:59.")
    ui.attach("a.mp4", media.video(8), "video/mp4")
    ui.set_options("a.mp4", prune=True)
    expect(ui.ask("When?").locator(".answer a")).to_have_text(["0:04", "6.5 s"])
    chosen = ui.page.get_by_role("listbox", name="Frames").get_by_role("option", selected=True)
    link(ui, "0:04").click()
    ui.wait_for_time("aside video", 4)
    expect(chosen).to_have_text("4.0 s")
    chosen.press("ArrowRight")
    ui.wait_for_time("aside video", 4.5)
    expect(chosen).to_be_focused()
    ui["aside video"].evaluate("video => { video.currentTime = 1.2; }")
    expect(chosen).to_have_text("1.0 s")


def test_a_time_seeks_the_file_that_it_is_about_on_that_files_clock(ui, backend):
    backend.answer = says("In a.mp4 at 0:02.\n\nIn the second video at 0:01.")
    ui.attach("a.mp4", media.video(4), "video/mp4")
    ui.attach("b.mp4", media.video(8), "video/mp4")
    ui.set_options("b.mp4", start_s="5")
    ui.ask("When?")
    link(ui, "0:02").click()
    ui.wait_for_time("aside video[aria-label='a.mp4']", 2)
    link(ui, "0:01").click()  # it went as an MP4, whose clock starts at its clip
    ui.wait_for_time("aside video[aria-label='b.mp4']", 6)


def test_with_a_key_a_video_is_fetched_again_only_when_it_is_wanted(ui, backend):
    ui.configure(key="secret")
    backend.answer = says("At 0:02.")
    ui.attach("a.mp4", media.video(4), "video/mp4")
    ui.ask("When?")
    expect(ui.reload()["aside .player"]).to_contain_text("Load it to play")
    expect(ui["aside .player img"]).to_be_visible()
    ui.page.route("**/content", lambda route: route.abort(), times=1)
    link(ui, "0:02").click()
    expect(ui["aside .player"]).to_contain_text("a.mp4 cannot be loaded.")
    link(ui, "0:02").click()
    ui.wait_for_time("aside video", 2)


def test_a_video_that_the_browser_cannot_play_shows_its_frames(ui):
    ui.attach("a.avi", media.video(3, container="avi", codec="mpeg4"), "video/x-msvideo")
    ui.ask("What happens?")
    expect(ui["aside .player"]).to_contain_text("This browser cannot play this format.")
    expect(ui["aside .player img"]).to_be_visible()


@pytest.mark.firefox
def test_a_page_number_opens_its_page(ui, backend):
    backend.answer = says("See page 3, and page 9.")
    ui.attach("report.pdf", documents.report(4), "application/pdf")
    ui.set_options("report.pdf", pages="1-3")
    ui.ask("Where?")
    link(ui, "page 3").click()
    expect(ui.viewer.locator("h3")).to_have_text("Page 3The model got it as an image.")
    expect(ui.viewer.get_by_alt_text("Page 3")).not_to_have_js_property("naturalWidth", 0)
    ui.button("Next").click()
    expect(ui.viewer.locator("h3")).to_have_text("Page 4The model did not get it.")
    ui.page.keyboard.press("Escape")
    expect(link(ui, "page 3")).to_be_focused()
    link(ui, "page 9").click()
    expect(ui.viewer).to_contain_text("Page 9 of report.pdf cannot be shown.")


def test_a_search_is_drawn_as_it_works(open_playground, start):
    settings = {"video": {"scan": "sparse", "max_frames": 40}, "search": {"overview_frames": 8}}
    ui = open_playground(start(backend := Searcher(), media=settings))
    backend.names = spans((100, 110), (250, 260))
    backend.holds = lambda call: call.step == "spans"
    ui.page.get_by_label("Search video").check()
    ui.attach("door.mp4", long_video(), "video/mp4")
    ui.send("When does the parcel arrive?")
    expect(ui[".status"]).to_contain_text("Asking the model where to look")
    expect(ui.reply.locator(".marks i")).to_have_count(8)
    expect(ui[".strip .kept"]).to_have_count(8)
    backend.holds = lambda call: call.step == "window" and call.video.times[0] > 200
    for place in (ui.reply, ui["aside"]):
        expect(place.get_by_label("Examined: 1:38 to 1:52")).to_be_visible()
        expect(place.get_by_label("Examining: 4:08 to 4:22")).to_be_visible()
    expect(ui[".status"]).to_contain_text("Examining spans: 1 of 2")
    backend.holds = lambda call: False
    expect(ui[".answer"]).to_have_text("Hello.")
    ui.reply.get_by_label("Examined: 4:08 to 4:22").click()
    ui.wait_for_time("aside video", 248)


def test_the_fleets_health_is_live(open_playground, start):
    second = StandIn()
    ui = open_playground(start(StandIn(), second, timeouts=QUICK))
    expect(ui["#fleet .figure"]).to_have_text(["up", "up"])
    second.stop()
    expect(ui["#fleet .figure"]).to_have_text(["up", "down"])
    ui.ask("Hi")
    expect(ui[".route .passed"]).to_contain_text("It is down.")


@pytest.mark.firefox
def test_on_a_phone_the_inspector_comes_into_view_with_a_way_back(ui, backend):
    ui.page.set_viewport_size(PHONE)
    backend.answer = says(f"At 0:02.\n\n| {'wide | ' * 30}\n|{' --- |' * 30}\n\n    {'code ' * 60}")
    ui.attach("long" * 40 + ".mp4", media.video(4), "video/mp4")
    ui.ask("word" * 60)
    for selector in ("html", "#scroller"):
        assert ui[selector].evaluate("box => box.scrollWidth - box.clientWidth") == 0
    ui.button("Inspect").click()
    expect(ui[".strip"]).to_be_in_viewport()
    ui.button("← Back to the chat").click()
    expect(ui.button("Inspect")).to_be_focused()
    link(ui, "0:02").click()
    ui.wait_for_time("aside video", 2)
    expect(ui["aside video"]).to_be_in_viewport()
    ui.page.evaluate("history.back()")
    expect(ui.prompt).to_be_in_viewport()


def test_a_whole_turn_works_by_keyboard(ui, backend):
    keyboard = ui.page.keyboard

    def press(name, key="Tab"):
        for _ in range(40):
            keyboard.press(key)
            if re.search(
                name, ui[":focus"].aria_snapshot().splitlines()[0] if ui[":focus"].count() else ""
            ):
                return keyboard.press("Enter")
        raise AssertionError(f"{name} cannot be reached")

    backend.answer = says("At 0:02.")
    press("Try a sample video", "Shift+Tab")
    expect(ui.button("Transcribe sample.mp4")).to_be_visible()
    press("Options for sample.mp4", "Shift+Tab")
    keyboard.press("Tab")
    press("Clip to")
    keyboard.type("3")
    press('button "Send"')
    expect(ui.reply.locator("footer")).to_be_visible()
    assert max(backend.seen[0].times) < 3
    press('link "0:02"', "Shift+Tab")
    ui.wait_for_time("aside video", 2)
    press('button "Inspect"')
    expect(ui["#inspector"]).to_be_focused()
    keyboard.press("Escape")
    backend.answer = says("Again.")
    press("Regenerate", "Shift+Tab")
    expect(ui[".answer"]).to_have_text("Again.")
    expect(ui.prompt).to_be_focused()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_view_has_labels_and_contrast(ui, backend, scheme):
    ui.page.emulate_media(color_scheme=scheme)
    assert accessibility_faults(ui.page) == []
    ui.configure(tools=json.dumps([TIDE]))
    text = "At 0:02, on page 1.\n\n| A |\n| - |\n| 1 |\n\n```sh\nls\n```\n"
    backend.answer = says(text + markup("Oban", 2))
    ui.attach("a.pdf", documents.report(1))
    ui.attach("a.mp4", media.video(6), "video/mp4")
    ui.set_options("a.mp4", max_frames="4", prune=True)
    assert accessibility_faults(ui.page) == []
    ui.ask("Hi")
    assert accessibility_faults(ui.page) == []
    openers = "Settings", "Chats", "Copy as curl", "Transcribe a.mp4"
    for opener in (*map(ui.button, openers), link(ui, "page 1")):
        opener.click()
        expect(ui["dialog[open]"]).to_be_visible()
        expect(ui["dialog[open] progress"]).to_have_count(0)
        assert accessibility_faults(ui.page) == []
        ui.page.keyboard.press("Escape")
