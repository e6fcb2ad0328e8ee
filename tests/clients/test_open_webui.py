"""Open WebUI through its own pages."""

import pytest
from playwright.sync_api import expect

from gateway.backends.vllm.backend import VllmBackend
from tests.support import media
from tests.support.open_webui import running_open_webui
from tests.support.serving import wait_until

expect.set_options(timeout=60_000)


@pytest.fixture
def webui(gateway, tmp_path):
    with running_open_webui(gateway, tmp_path) as client:
        yield client


@pytest.fixture
def sent(monkeypatch):
    """The kinds of media in each request that reaches vLLM, and its task."""
    requests, chat = [], VllmBackend.chat

    def recorded(self, payload, *args, **options):
        lists = (m["content"] for m in payload["messages"] if isinstance(m["content"], list))
        kinds = [part["type"] for parts in lists for part in parts if part["type"] != "text"]
        requests.append((options["task"], *kinds))
        return chat(self, payload, *args, **options)

    monkeypatch.setattr(VllmBackend, "chat", recorded)
    return requests


def send_with(page, name, mime, data):
    with page.expect_response("**/api/v1/files/**"):
        file = {"name": name, "mimeType": mime, "buffer": data}
        page.locator("input[type=file]").first.set_input_files(file)

    def went():  # it refuses to send while a file is being processed
        page.wait_for_timeout(2000)
        if left := page.locator("#chat-input").inner_text().strip():
            page.locator("#send-message-button").click()
        return not left

    wait_until(went, 120)


def test_pictures_reasoning_and_voice_work_and_a_videos_picture_never_arrives(
    webui, tab, script, sent
):
    tab.goto(webui.url)
    tab.get_by_role("button", name="Okay, Let's Go!").click()
    box = tab.locator("#chat-input")

    script(reply="What colour is it?")
    tab.get_by_label("Voice Input").click()
    tab.wait_for_timeout(3000)
    tab.get_by_label("Confirm recording").click()
    expect(box).to_have_text("What colour is it?")
    assert sent == [("transcription", "audio_url")]

    script(reply="Pondering the card.</think>It is mostly red.")
    send_with(tab, "card.jpg", "image/jpeg", media.image())
    answer = tab.locator("#response-content-container")
    expect(answer).to_contain_text("It is mostly red.")
    assert "Pondering" not in answer.inner_text()
    answer.get_by_text("Thought for").click()
    expect(answer.get_by_text("Pondering the card.")).to_have_count(1)
    assert ("chat", "image_url") in sent

    script(reply="Hm.</think>A second answer.")
    box.fill("And this?")
    send_with(tab, "clip.mp4", "video/mp4", media.video(sound="tones"))
    expect(answer.last).to_contain_text("A second answer.")
    expect(tab.locator(".user-message").last).to_contain_text("clip.mp4")
    assert {kind for _, *kinds in sent[1:] for kind in kinds} == {"image_url"}
