"""Real browsers with a fake microphone, and the checks that every page must pass."""

import os
import shutil
import socket

import pytest

from tests.support.commands import ROOT
from tests.support.serving import wait_until
from tests.support.speech import talk

AXE = ROOT / "node_modules/axe-core/axe.min.js"
FIREFOX_PREFERENCES = {
    "media.navigator.streams.fake": True,  # a microphone that plays a tone
    "media.navigator.permission.disabled": True,
    "media.cubeb.force_mock_context": True,  # a speaker, without which no recording plays
    "media.autoplay.default": 0,
    "dom.events.testing.asyncClipboard": True,
    # Playwright misses the return to a page in the back-forward cache, so its Chromium has none.
    "browser.sessionhistory.max_total_viewers": 0,
    # Playwright turns off updates and telemetry. Whatever is left gets no name resolved, and a
    # proxy that refuses it. Loopback is never proxied.
    "network.captive-portal-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
}


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("firefox"):
        metafunc.parametrize("browser_name", ["chromium", "firefox"])


@pytest.fixture
def browser_name():
    """Name the browser of `tab`. A test marked `firefox` runs once in each."""
    return "chromium"


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


def _program(variable, *names):
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    assert path, f"install {' or '.join(names)}, or set {variable} to its path"
    return path


@pytest.fixture(scope="session")
def chromium(playwright, tmp_path_factory):
    path = _program("CHROMIUM", "chromium", "google-chrome")
    voice = tmp_path_factory.mktemp("microphone") / "voice.wav"
    voice.write_bytes(talk(8, first=20))
    flags = ["--disable-quic", "--no-proxy-server", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={voice}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.chromium.launch(executable_path=path, args=flags) as browser:
        yield browser


@pytest.fixture(scope="session")
def _firefox_downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def firefox(playwright, _firefox_downloads):
    """Start a stock Firefox, which Playwright drives by WebDriver BiDi."""
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # and never listens
        with playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=_program("FIREFOX", "firefox-esr", "firefox"),
            firefox_user_prefs=FIREFOX_PREFERENCES
            | {"network.proxy.socks_port": proxy.getsockname()[1]},
            downloads_path=_firefox_downloads,
            env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # or its server cannot be set
        ) as browser:
            yield browser


@pytest.fixture
def tab(request, browser_name):
    # Firefox has these from its preferences.
    wanted = ["microphone", "clipboard-read", "clipboard-write"]
    with request.getfixturevalue(browser_name).new_context(
        permissions=wanted if browser_name == "chromium" else [],
        viewport={"width": 1440, "height": 900},
    ) as context:
        yield context.new_page()


def watch(context, origins):
    """Return a list that collects the faults of every tab of `context`.

    A fault is an uncaught error, a breach of the content policy, or a request beyond `origins`.
    """
    faults = []

    def check(request):
        url = request.url.removeprefix("blob:")
        if not url.startswith(("data:", "about:", *(f"{origin}/" for origin in origins))):
            faults.append(f"request for {url}")

    context.on("request", check)
    # Firefox reports a breach of the policy as an error, and Chromium on the console.
    context.on("weberror", lambda event: faults.append(event.error.stack or event.error.message))
    context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    return faults


@pytest.fixture
def visit(tab):
    """Return a function that opens a gateway's page in `tab`. Any fault fails the test."""
    origins = set()
    faults = watch(tab.context, origins)

    def visit(gateway, path="/"):
        origins.add(gateway.url)
        tab.goto(gateway.url + path)
        return tab

    yield visit
    assert faults == []


@pytest.fixture
def download(tab, browser_name, _firefox_downloads):
    """Return a function that clicks an element, and returns the saved file's name and bytes."""

    def in_chromium(element):
        with tab.expect_download() as event:
            element.click()
        return event.value.suggested_filename, event.value.path().read_bytes()

    def saved():
        # Firefox reserves the name with an empty file, and moves the finished one over it.
        files = _firefox_downloads.iterdir()
        return [file for file in files if file.suffix != ".part" and file.stat().st_size]

    def in_firefox(element):
        # Playwright reports no download that a link's `download` attribute starts.
        element.click()
        (file,) = wait_until(saved)
        data = file.read_bytes()
        file.unlink()
        return file.name, data

    return in_firefox if browser_name == "firefox" else in_chromium


def accessibility_faults(page):
    """Return axe-core's violations on the page as it is now, one line for each element."""
    assert AXE.exists(), "axe-core is not installed: run scripts/browser"
    # The content policy would refuse a script tag. It does not apply to the driver's code.
    page.evaluate(f"() => {{ if (!window.axe) {{ {AXE.read_text()} }} }}")
    violations = page.evaluate(
        """async () => {
            const options = { preload: false, resultTypes: ["violations"] };
            return JSON.parse(JSON.stringify((await axe.run(options)).violations));
        }"""
    )
    return [
        f"{rule['id']} at {node['target'][0]}: {' '.join(node['failureSummary'].split())}"
        for rule in violations
        for node in rule["nodes"]
    ]
