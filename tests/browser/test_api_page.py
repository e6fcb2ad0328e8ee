"""The page `/docs`, as a person uses it."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import media
from tests.support.browser import accessibility_faults
from tests.support.faults import holding
from tests.support.stand_in import StandIn

expect.set_options(timeout=30_000)
FORM = "multipart/form-data"
STORED_KEY = "omni-gateway.key"


@pytest.fixture(scope="module")
def model():
    return StandIn()


@pytest.fixture(scope="module")
def guarded(module_start, model):
    """Its first model is not one that the key `secret` may use."""
    keys = [
        {"name": "a", "key": "secret", "models": ["omni", "third"]},
        {"name": "b", "key": "limited", "requests_per_minute": 1},
    ]
    backends = StandIn(model="first"), model, StandIn(model="third")
    return module_start(*backends, keys=keys, store={"ttl_s": 600})


def enter(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Open", exact=True).click()


@pytest.fixture
def page(visit, guarded):
    page = visit(guarded, "/docs")
    enter(page, "secret")
    return page


def press(block, selector):
    """Click with no wait for scrolling and animation, which add up over every route."""
    block.locator(selector).dispatch_event("click")


def try_out(page, operation_id, content_type=None):
    block = page.locator(f".opblock[id$='-{operation_id}']")
    press(block, ".opblock-summary-control")
    press(block, ".try-out__btn")
    if content_type:
        block.get_by_label("Request content type").select_option(content_type)
    return block


def execute(block):
    """Return the status and the text that the page shows."""
    shown = block.locator(".live-responses-table tbody")
    if shown.count():
        press(block, ".btn-clear")
        expect(shown).to_have_count(0)
    block.locator(".execute").click()  # a field gives up its text when it loses the focus
    return shown.locator(".response-col_status").inner_text(), shown.inner_text()


def each_example(block, operation):
    """Select each of an operation's content types and examples in turn."""
    contents = operation.get("requestBody", {}).get("content", {None: {}})
    for content_type, content in contents.items():
        if content_type:
            block.get_by_label("Request content type").select_option(content_type)
        yield content_type
        for name in list(content.get("examples", ()))[1:]:
            block.locator(".opblock-section-request-body .examples-select select").select_option(
                name
            )
            yield name


def test_every_example_runs_as_it_stands(page, guarded, model):
    paths = guarded.with_key("secret").send("/openapi.json").json["paths"]
    for path in sorted(paths, key=lambda path: path.endswith("/cancel")):
        for operation in paths[path].values():
            block = try_out(page, operation["operationId"])
            for example in each_example(block, operation):
                with holding([model] if path.endswith("/cancel") else []):
                    status, text = execute(block)
                assert status == "200", (path, example, text)
                assert "=string" not in block.locator(".curl-command").inner_text()
            press(block, ".opblock-summary-control")
    assert page.locator(".errors-wrapper").count() == 0


def test_a_form_sends_the_sample_file_unless_it_has_a_file_or_a_file_id(page, model):
    block = try_out(page, "createFile")
    expect(block).to_contain_text("If you choose no file, a sample is sent: sample.mp4")
    execute(block)
    file = json.loads(block.locator(".live-responses-table .highlight-code code").inner_text())
    assert file["status"] == "processed"
    assert file["expires_at"] - file["created_at"] == 600

    block = try_out(page, "chat", FORM)
    block.get_by_role("button", name="Add string item").click()
    photo = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": media.image()}
    block.locator("input[type=file]").set_input_files(photo)
    assert execute(block)[0] == "200"
    assert [item.kind for item in model.seen] == ["image"]

    block = try_out(page, "transcribe")
    block.locator("[data-property-name=file_id] input").fill("file-0")
    block.locator("[data-property-name=timestamp_granularities] select").select_option(
        ["segment", "word"]
    )
    status, _ = execute(block)
    assert status.startswith("404")
    assert set(re.findall("-F '(.*?)'", block.locator(".curl-command").inner_text())) == {
        *("file_id=file-0", "model=omni", "response_format=json", "stream=false"),
        *("timestamp_granularities=segment", "timestamp_granularities=word"),
    }


def test_an_id_of_ones_own_is_sent_as_it_is(page, guarded):
    made = guarded.with_key("secret").form("/v1/files", ("file", ("mine.txt", b"a"))).json
    block = try_out(page, "getFile")
    expect(block).to_contain_text("Put an id from POST /v1/files in place of file-SAMPLE")
    block.get_by_placeholder("file_id").fill(made["id"])
    assert "mine.txt" in execute(block)[1]


def test_execute_says_why_a_sample_cannot_be_made_or_the_gateway_reached(page):
    page.get_by_role("button", name="Change key").click()
    enter(page, "limited")
    expect(page.get_by_label("API key")).to_be_hidden()
    _, text = execute(try_out(page, "getBatch"))
    assert "could not be made, so nothing was sent" in text
    assert "requests_per_minute" in text

    block = try_out(page, "health")
    page.route("**/health", lambda route: route.abort())
    assert "cannot be reached" in execute(block)[1]


@pytest.mark.firefox
def test_a_wrong_key_gets_a_message_and_only_a_right_one_is_kept(visit, guarded):
    page = visit(guarded, "/docs")
    expect(page.get_by_label("API key")).to_be_focused()
    expect(page.get_by_role("link", name="playground")).to_have_attribute("href", "./")
    for key, message in [("", "needs an API key"), ("clé…", "character"), ("x", "not accept that")]:
        enter(page, key)
        expect(page.get_by_role("alert")).to_contain_text(message)
    assert accessibility_faults(page) == []
    assert page.evaluate("sessionStorage.length") == 0
    enter(page, " secret ")
    expect(page.get_by_label("API key")).to_be_hidden()
    assert page.evaluate("({...sessionStorage})") == {STORED_KEY: "secret"}
    assert page.evaluate("localStorage.length") == 0


def test_the_tabs_key_is_used_before_a_remembered_one(tab, visit, guarded):
    tab.add_init_script(f"sessionStorage.setItem('{STORED_KEY}', 'secret')")
    tab.add_init_script(f"localStorage.setItem('{STORED_KEY}', 'old')")
    assert execute(try_out(visit(guarded, "/docs"), "listModels"))[0] == "200"


def test_a_saved_key_that_no_longer_works_says_so(tab, visit, guarded):
    tab.add_init_script(f"localStorage.setItem('{STORED_KEY}', 'old')")
    expect(visit(guarded, "/docs").get_by_role("alert")).to_contain_text("the saved key")


def test_any_other_failure_to_open_is_explained_and_can_be_tried_again(tab, visit, gateway):
    # One lasting route: when one expires as the next is added, a request can pass both.
    answers = [lambda route: route.abort()]
    tab.route("**/openapi.json", lambda route: answers[-1](route))
    page = visit(gateway, "/docs")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    for message, reply in {
        "Too many <b>keys": {"status": 429, "json": {"error": {"message": "Too many <b>keys"}}},
        "Another site.": {"status": 403, "json": {"error": {"message": "Another site."}}},
        "HTTP 502": {"status": 502, "body": "<html>Bad Gateway</html>"},
    }.items():
        answers.append(lambda route, reply=reply: route.fulfill(**reply))
        enter(page, "")
        expect(page.get_by_role("alert")).to_contain_text(message)
    answers.append(lambda route: route.continue_())
    enter(page, "")
    expect(page.locator(".opblock-summary", has_text="/metrics")).to_be_visible()
