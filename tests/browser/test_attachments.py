"""The playground's attachments: getting them in, their options, playing and transcribing."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.support import documents, media
from tests.support.commands import run
from tests.support.faults import fails
from tests.support.replies import TIDE
from tests.support.serving import wait_until
from tests.support.speech import Listener, filmed_talk, talk
from tests.support.stand_in import StandIn

TRANSFER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "image.png", {type: "image/jpeg"}));
    const options = {dataTransfer: data, clipboardData: data, bubbles: true};
    document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def record(ui, seconds):
    ui.button("Record").click()
    ui.page.wait_for_function(
        f"() => document.querySelector('#record').innerText.trim() >= 'Stop 0:0{seconds}'"
    )


def test_files_are_dropped_pasted_and_removed(ui, backend):
    for number, kind in enumerate(("drop", "paste")):
        ui.page.evaluate(TRANSFER, [kind, list(media.image(number=number))])
    ui.attach("extra.jpg", media.image(number=9))
    ui.button("Remove extra.jpg").click()
    ui.ask("")
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [0, 1]
    ui.button("View image.png").first.click()
    expect(ui.viewer.locator("img")).to_have_js_property("naturalWidth", 320)


@pytest.mark.firefox
def test_a_failed_upload_is_tried_again_or_removed(ui, backend):
    ui.page.route("**/v1/files", lambda route: route.abort())
    ui.attach("a.jpg", media.image(number=3))
    ui.attach("b.jpg", media.image(number=4))
    expect(ui.drafted.locator(".error")).to_contain_text(["The upload failed."] * 2)
    ui.send("Hi")
    expect(ui.problem).to_have_text("a.jpg cannot be sent. Retry its upload, or remove it.")
    ui.page.unroute("**/v1/files")
    ui.button("Retry the upload of a.jpg").click()
    ui.button("Remove b.jpg").click()
    ui.ask("Hi")
    assert [media.number_on(item.pictures[0]) for item in backend.seen] == [3]


def test_a_file_that_is_broken_too_large_or_too_much_says_what_to_do(open_playground, start):
    limits = {"limits": {"image": 1}}
    ui = open_playground(start((StandIn(), limits), server={"max_upload_bytes": 100_000}))
    ui.attach("broken.mp4", bytes(range(256)))
    expect(ui.drafted).to_contain_text("attach it in another format")
    ui.button("Remove broken.mp4").click()
    ui.attach("large.bin", bytes(200_000))
    expect(ui.drafted).to_contain_text("max_upload_bytes")
    ui.button("Remove large.bin").click()
    ui.attach("a.jpg", media.image())
    ui.attach("b.jpg", media.image(number=1))
    ui.send("Hi")
    expect(ui.problem).to_contain_text("b.jpg: ")
    expect(ui.problem).not_to_contain_text("messages[")


def test_an_upload_waits_for_the_keys_limit(ui):
    refusal = {
        "status": 429,
        "headers": {"retry-after": "1"},
        "json": {"error": {"message": "No."}},
    }
    ui.page.route("**/v1/files", lambda route: route.fulfill(**refusal), times=1)
    ui.attach("a.jpg", media.image())
    expect(ui.ask("Hi").locator(".answer")).to_have_text("Hello.")


def test_a_large_file_is_not_sent_to_a_key_that_would_refuse_it(open_playground, start):
    gateway = start(StandIn(), keys=[{"name": "a", "key": "secret", "requests_per_minute": 1}])
    ui, methods = open_playground(gateway, "secret"), []
    ui.page.on("request", lambda request: methods.append(request.method))
    large = bytes(21 * 10**6)
    ui.ask("Hi")
    ui.attach("large.bin", large)
    expect(ui.drafted).to_contain_text("Waiting 60 s for the key's limit")
    assert methods.count("POST") == 1


@pytest.mark.firefox
def test_a_clip_cuts_its_own_video_and_not_the_spoken_question(ui, backend):
    ui.attach("a.mp4", media.video(8), "video/mp4")
    ui.set_options("a.mp4", start_s="0:05", end_s="6 s", fps="4", prune=True, soundtrack=True)
    record(ui, 3)
    ui.ask("")
    video, question = backend.seen
    assert len(video.times) == 4
    assert 5 <= min(video.times) <= max(video.times) < 6
    assert len(question.samples) > 1.5 * 16000
    expect(ui["#record"]).to_have_text("Record")
    ui.button("Play recording-1." + ui[".user .name"].last.inner_text().split(".")[1]).click()
    ui.page.wait_for_function("() => document.querySelector('#viewer audio').currentTime > 0")


def test_a_microphone_that_is_refused_says_what_to_do(ui):
    ui.page.context.clear_permissions()
    ui.page.context.grant_permissions([])
    ui.button("Record").click()
    expect(ui.problem).to_contain_text("Allow it for this site")


def test_options_go_by_the_content_and_a_mistyped_one_names_its_file(ui, backend):
    ui.attach("report.bin", documents.report(5))
    ui.set_options("report.bin", pages="2, 4")
    ui.attach("sound.bin", media.audio(3))
    for values, told in (
        ({"start_s": "soon"}, "sound.bin: “Clip from” is “soon”. Type a time such as 90 or 1:30."),
        ({"start_s": "2", "end_s": "1"}, "sound.bin: the clip must end after it starts."),
        ({"start_s": "1:00", "end_s": ""}, "sound.bin: "),
    ):
        ui.set_options("sound.bin", **values)
        ui.send("Hi")
        expect(ui.problem).to_contain_text(told)
        assert ui.problem.inner_text().count("sound.bin") == 1
    ui.button("Remove sound.bin").click()
    ui.ask("Hi")
    assert "pages 2,4 of 5" in str(backend.requests[-1])


def test_a_clip_is_set_from_the_player(ui):
    ui.attach("a.mp4", media.video(6), "video/mp4")
    ui.button("Play a.mp4").click()
    ui.page.wait_for_function("() => document.querySelector('#viewer video').currentTime > 0")
    ui.viewer.locator("video").evaluate("video => { video.pause(); video.currentTime = 2.5; }")
    ui.button("Clip starts here").click()
    ui.page.keyboard.press("Escape")
    expect(ui.page.get_by_label("Clip from")).to_have_value("2.5 s")


@pytest.mark.firefox
def test_a_transcript_seeks_and_its_subtitles_are_the_gateways(open_playground, start, download):
    gateway = start(backend := Listener(), media={"speech": {"segment_s": 10}})
    ui, recording = open_playground(gateway), filmed_talk(12)
    ui.attach("talk.mp4", recording, "video/mp4")
    backend.answer = fails(400, "Not now.")
    ui.button("Transcribe talk.mp4").click()
    expect(ui.viewer.get_by_role("alert")).to_contain_text("talk.mp4 could not be transcribed.")
    backend.answer = None
    ui.viewer.get_by_role("button", name="Retry").click()
    for kind in ("srt", "vtt"):
        saved = download(ui.button(f"Download {kind.upper()}"))
        fields = ("file", ("talk.mp4", recording)), ("response_format", kind)
        assert saved == (f"talk.{kind}", gateway.form("/v1/audio/transcriptions", *fields).data)
    last = ui[".cues a"].last
    last.click()
    ui.page.wait_for_function("() => document.querySelector('#viewer video').currentTime > 15")


def test_closing_a_transcript_stops_its_calls(open_playground, start):
    ui = open_playground(start(backend := Listener()))
    backend.delay_s = lambda text: 60
    ui.attach("talk.wav", talk(4), "audio/wav")
    ui.button("Transcribe talk.wav").click()
    expect(ui.viewer).to_contain_text("Transcribing: 0:00 of 0:08")
    wait_until(lambda: backend.running)
    ui.button("Close").click()
    wait_until(lambda: not backend.running)


@pytest.mark.parametrize("key", ["", "secret"])
def test_a_copied_request_runs_in_any_folder_and_sends_the_same(ui, backend, tmp_path, key):
    text = "@x 'a' \"b\" $(touch c) `d` \\n é\u2028\nJSON\n;type=x"
    tools = json.dumps([TIDE | {"x": None}])
    ui.configure(system=text, key=key, max_tokens="50", tools=tools)
    ui.page.get_by_label("Thinking").select_option("false")
    ui.button("Try a sample video").click()
    ui.set_options("sample.mp4", end_s="2")
    ui.ask("First")
    ui.page.evaluate(TRANSFER, ["paste", list(media.image(number=1))])
    ui.attach("image.png", media.image(number=2))
    record(ui, 1)
    ui.ask(text)
    sent = backend.requests.pop()
    for language, runner in (("curl", "sh"), ("Python", sys.executable)):
        ui.button(f"Copy as {language}").click()
        expect(ui["#snippet h2"]).to_have_text(f"Copied as {language}")
        program = ui.clipboard()
        ui.button("Close").click()
        done = run(runner, "-c", program, cwd=tmp_path, env={"OMNI_GATEWAY_API_KEY": key})
        assert "Hello." in done.stdout, done.stdout + done.stderr
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        assert backend.requests.pop() | streamed == sent
        assert "secret" not in program
    assert list(tmp_path.iterdir()) == []
