"""The playground, driven by its labels as a person would."""

import pytest

from tests.support.faults import ROLE, streams
from tests.support.stand_in import delta

WAIT_MS = 30_000
NO_THINKING = "</think>"


def says(text, *then):
    """An answer of this text with no reasoning. With `then`, those events in place of its end."""
    return streams(ROLE, delta(None if then else "stop", content=NO_THINKING + text), *then)


class Playground:
    def __init__(self, page):
        from playwright.sync_api import expect

        expect.set_options(timeout=WAIT_MS)
        self._expect = expect
        self.page = page
        self.prompt = page.get_by_label("Message", exact=True)
        self.problem = page.locator("#problem")
        self.replies = page.locator("article.assistant")
        self.reply = self.replies.last
        self.drafted = page.locator("#attachments .file")
        self.viewer = page.locator("#viewer")

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def wait_for_models(self):
        self._expect(self.page.get_by_label("Model", exact=True)).not_to_have_value("")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def attach(self, name, data, mime="application/octet-stream"):
        self["#picker"].set_input_files({"name": name, "mimeType": mime, "buffer": data})

    def set_options(self, name, **values):
        self.button(f"Options for {name}").last.click()
        for key, value in values.items():
            field = self.drafted.last.locator(f"[name={key}]")
            field.check() if value is True else field.fill(value)

    def send(self, text):
        self.prompt.fill(text)
        self.prompt.press("Enter")

    def ask(self, text):
        before = self["article.assistant footer"].count()
        self.send(text)
        self._expect(self["article.assistant footer"]).to_have_count(before + 1)
        self.wait_until_idle()
        return self.reply

    def wait_until_idle(self):
        self._expect(self["#stop"]).to_be_hidden()

    def configure(self, **values):
        self.button("Settings").click()
        for name, value in values.items():
            field = self[f"#settings [name={name}]"]
            field.check() if value is True else field.fill(value)
        self.button("Done").click()

    def reload(self):
        self.page.reload()
        return self.wait_for_models()

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def wait_for_time(self, selector, seconds):
        """Wait until a player has loaded, and is at this time."""
        self._expect(self[selector]).to_have_js_property("currentTime", seconds)
        self._expect(self[selector]).to_have_js_property("readyState", 4)


@pytest.fixture
def open_playground(visit):
    def open_playground(gateway, key=None):
        playground = Playground(visit(gateway))
        if key:
            playground.configure(key=key)
        return playground.wait_for_models()

    return open_playground


@pytest.fixture
def ui(open_playground, gateway, backend):
    return open_playground(gateway)
