"""Real Chromium, with a microphone that plays a file."""

import os
import shutil

import pytest

from tests.support.speech import talk


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "install Chromium, or set CHROMIUM to its path"
    voice = tmp_path_factory.mktemp("microphone") / "voice.wav"
    voice.write_bytes(talk(8, first=20))
    flags = ["--disable-quic", "--no-proxy-server", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={voice}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    with chromium.new_context(
        permissions=permissions, viewport={"width": 1440, "height": 900}
    ) as context:
        yield context.new_page()
