"""What the playground keeps across a reload, and what it does not."""

import pytest
from playwright.sync_api import expect

from tests.support import media
from tests.support.playground import Playground, says
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn

SAVED_REPLY = """async () => {
    const { listChats, loadChat } = await import("/static/playground/chat/saved-chats.js");
    const [latest] = await listChats();
    return latest && (await loadChat(latest.id)).turns.at(-1).reply.content;
}"""


def stored(gateway, name):
    return [
        each["id"] for each in gateway.send("/v1/files").json["data"] if each["filename"] == name
    ]


def another_tab(ui, gateway):
    other = Playground(ui.page.context.new_page())
    other.page.goto(gateway.url)
    return other


@pytest.mark.firefox
def test_the_chat_draft_and_settings_outlast_a_reload_and_the_api_link(ui, backend):
    ui.configure(system="Be brief.", max_tokens="50")
    ui.page.get_by_label("Search video").check()
    ui.attach("a.mp4", media.video(6), "video/mp4")
    backend.answer = says("It is **at 0:04**.")
    ui.ask("When?")
    ui.attach("b.mp3", media.audio(3))
    ui.set_options("b.mp3", end_s="2")
    ui.prompt.fill("And this?")
    ui.reload()
    ui.page.get_by_role("link", name="API").click()
    ui[".opblock-summary"].first.wait_for()
    ui.page.go_back()

    expect(ui[".answer strong"]).to_have_text("at 0:04")
    expect(ui[".strip img"].first).to_be_visible()
    expect(ui.prompt).to_have_value("And this?")
    expect(ui.page.get_by_label("Search video")).to_be_checked()
    ui.page.get_by_role("link", name="0:04").click()
    ui.wait_for_time("aside video", 4)
    ui.wait_for_models().ask("And this?")
    sent = backend.requests[-1]
    assert [each["role"] for each in sent["messages"]] == ["system", "user", "assistant", "user"]
    assert sent["max_tokens"] == 50
    assert len(backend.seen[-1].samples) == 2 * 16000


@pytest.mark.firefox
def test_a_reload_in_mid_answer_leaves_it_unfinished(ui, backend):
    backend.answer = says("So far", "hang")
    ui.send("Hi")
    wait_until(lambda: ui.page.evaluate(SAVED_REPLY) == "So far")
    ui.reload()
    expect(ui[".answer"]).to_have_text("So far")
    expect(ui.reply).to_contain_text("The page was left during this reply.")
    expect(ui.button("Retry")).to_be_visible()
    expect(ui.prompt).to_have_value("")


def test_an_upload_that_a_reload_cut_says_so(ui):
    ui.page.route("**/v1/files", lambda route: None)
    ui.attach("a.jpg", media.image())
    expect(ui.drafted).to_contain_text("Uploading")
    expect(ui.reload().drafted).to_contain_text("Remove it, and attach it again.")


def test_the_key_stays_in_its_tab_unless_the_user_asks(ui, gateway):
    ui.configure(key="secret")
    expect(ui.reload()["#key"]).to_have_value("secret")
    assert "secret" not in ui.page.evaluate("JSON.stringify(localStorage)")
    expect(another_tab(ui, gateway).wait_for_models()["#key"]).to_have_value("")
    ui.configure(remember=True)
    expect(another_tab(ui, gateway)["#key"]).to_have_value("secret")
    ui.button("Settings").click()
    ui.page.get_by_label("Remember the key").uncheck()
    assert "secret" not in ui.page.evaluate("JSON.stringify(localStorage)")


def test_an_expired_file_says_so_and_the_chat_goes_on_without_it(ui, gateway, backend):
    ui.attach("gone.jpg", media.image())
    ui.ask("What is it?")
    gateway.send(f"/v1/files/{stored(gateway, 'gone.jpg')[0]}", method="DELETE")
    ui.send("And then?")
    expect(ui.problem).to_have_text("gone.jpg has expired. Attach it again, or go on without it.")
    expect(ui.reload()[".user .file"]).to_contain_text("It has expired")
    expect(ui.ask("And then?").locator(".losses")).to_contain_text("gone.jpg: it has expired")
    assert backend.seen == []


def test_a_draft_file_that_expires_is_uploaded_again(open_playground, start):
    gateway = start(StandIn(), store={"ttl_s": 2})
    ui = open_playground(gateway)
    ui.attach("a.jpg", media.image())
    expect(ui.drafted).to_contain_text("It has expired")
    ui.send("Hi")
    expect(ui.problem).to_have_text("a.jpg has expired. Retry its upload, or remove it.")
    with ui.page.expect_response("**/v1/files") as upload:
        ui.button("Retry the upload of a.jpg").click()
    assert upload.value.status == 200  # the operator's short retention is remembered


def test_an_earlier_chat_is_opened_and_deleted_with_its_uploads(ui, gateway, backend):
    ui.attach("kept.jpg", media.image())
    ui.ask("About the photo")
    ui.button("New chat").click()
    expect(ui["#welcome"]).to_be_visible()
    ui.ask("Hi")
    assert backend.requests[-1]["messages"] == [{"role": "user", "content": "Hi"}]
    ui.button("Chats").click()
    ui.button("About the photo").click()
    expect(ui[".user .text"]).to_have_text("About the photo")
    ui.ask("More")
    assert len(backend.seen) == 1
    ui.page.on("dialog", lambda dialog: dialog.accept())
    ui.button("Chats").click()
    ui.button("Delete About the photo").click()
    expect(ui["#chats li"]).to_have_count(1)
    expect(ui.replies).to_have_count(0)
    wait_until(lambda: ui["#chats"].count() and not stored(gateway, "kept.jpg"))


def test_two_tabs_that_continue_one_chat_lose_nothing(ui, gateway):
    ui.ask("Shared")
    other = another_tab(ui, gateway).wait_for_models()
    other.button("Chats").click()
    other.button("Shared").click()
    expect(other.replies).to_have_count(1)
    ui.ask("Mine")
    other.ask("Theirs")
    expect(ui.reload()[".user .text"]).to_have_text(["Shared", "Mine"])
    expect(other.reload()[".user .text"]).to_have_text(["Shared", "Theirs"])


def test_a_browser_that_blocks_storage_still_chats(tab, open_playground, gateway, backend):
    tab.add_init_script(
        """for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
            Object.defineProperty(window, name, {get() { throw new Error("Denied."); }});
        }"""
    )
    ui = open_playground(gateway)
    expect(ui.ask("Hi").locator(".answer")).to_have_text("Hello.")
    expect(ui.problem).to_contain_text("a reload would lose it")
