"""Office files and their pictures, judged on what reaches the model."""

import pytest

from tests.support import office
from tests.support.documents import SCAN, pdf, tiff
from tests.support.fixtures import with_declared_limits
from tests.support.media import b64, file, number_on, user
from tests.support.office import mail, picture_deck, png, word
from tests.support.stand_in import StandIn

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def text_sent(backend):
    messages = backend.requests[-1]["messages"]
    contents = [message["content"] or "" for message in messages]
    return "".join(
        each if isinstance(each, str) else "".join(part.get("text", "") for part in each)
        for each in contents
    )


def colours(seen):
    return [item.pictures[0].convert("RGB").getpixel((5, 5)) for item in seen]


@pytest.fixture(scope="module")
def small(module_start):
    """Serves "two", with two images a prompt, and "short", with an 8k context."""
    two, short = (
        StandIn(model="two", limits={"image": 2}),
        StandIn(model="short", max_model_len=8192),
    )
    return module_start(with_declared_limits(two), short), two, short


def test_a_file_is_known_by_its_content(send, backend):
    send(file(word("Hello"), "scan.pdf", "text/plain"))
    assert '[Document "scan.pdf"]\nHello\n[End of document]' in text_sent(backend)


def test_the_text_says_which_image_is_which_picture(send, backend):
    seen, notes = send(file(word(png(RED), "Between", png(BLUE, (640, 480)))))
    assert colours(seen) == [RED, BLUE]
    assert "order: Picture 1, Picture 2]\n[Picture 1]\n\nBetween\n\n[Picture 2]" in text_sent(
        backend
    )
    assert notes == ""


def test_a_transparent_picture_goes_on_white(send):
    seen, _ = send(file(word(png((0, 0, 0, 0), mode="RGBA"))))
    assert colours(seen) == [(255, 255, 255)]


def test_a_logo_goes_once(send):
    seen, _ = send(file(picture_deck(*[[png(RED)]] * 4)))
    assert colours(seen) == [RED]


def test_a_logo_and_a_bullet_are_the_first_to_go_without_a_slot(small):
    gateway, two, _ = small
    logo, bullet = png(RED, (900, 900)), png(RED, (9, 9))
    deck = picture_deck([logo, bullet], [logo, png(GREEN)], [logo, png(BLUE)])
    notes = gateway.chat(user(file(deck)), model="two").notes
    assert colours(two.seen) == [GREEN, BLUE]
    assert "picture 1 was not sent, because the backend has 2 image slots free; picture 2" in notes


@pytest.mark.parametrize("overflow", ["drop_oldest", "reject"])
def test_pictures_never_make_a_request_fail(small, overflow):
    gateway, _, short = small
    data = word(*(png((shade, 0, 0), (1600, 1200)) for shade in range(7)), "The end.")
    notes = gateway.chat(user(file(data)), model="short", gateway={"overflow": overflow}).notes
    assert 0 < len(short.seen) < 7
    assert "not sent, because of the context" in notes


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (office.deck, "[Document, slides 3 of 5]\n[Slide 3]\n[This slide is hidden]"),
        (office.accounts, '[Document, sheets 3 of 3]\n[Sheet 3 "Rates"]\n[This sheet is hidden]'),
    ],
)
def test_pages_chooses_slides_and_sheets(send, backend, make, expected):
    seen, notes = send(file(make()), gateway={"document": {"pages": "3"}})
    assert expected in text_sent(backend)
    assert (seen, notes) == ([], "")


def test_pages_is_noted_where_there_are_none(send, backend):
    _, notes = send(file(word("Hello")), gateway={"document": {"pages": "2"}})
    assert "Hello" in text_sent(backend)
    assert "'pages' was not applied" in notes


@pytest.mark.parametrize(
    ("data", "cause"),
    [(office.accounts()[:999], "cut off"), (pdf("A", locked=True), "password-protected")],
    ids=["xlsx", "pdf"],
)
def test_a_refusal_names_the_file_and_the_cause(gateway, data, cause):
    message = gateway.refusal(user(file(data, "March.bin")), model="omni")
    assert message.startswith('messages[0].content[0]: "March.bin": ')
    assert cause in message


def test_a_web_page_named_as_an_office_file_is_a_failed_download(gateway):
    message = gateway.refusal(user(file(b"<html>Sign in</html>", "Q1.DOCX")), model="omni")
    assert '"Q1.DOCX": The file is an HTML page, not a .docx file' in message


@pytest.mark.parametrize(
    ("name", "text", "holds"),
    [("a.xls", "<html><table><td>007</table>", "HTML"), ("a.docx", "Denied", "plain text")],
)
def test_other_text_named_as_an_office_file_is_sent_with_a_note(send, backend, name, text, holds):
    _, notes = send(file(text.encode(), name))
    assert text in text_sent(backend)
    assert f"but holds {holds}" in notes


def test_an_emails_attachments_follow_it_as_pages(send, backend):
    inner = mail(scan=pdf(SCAN, SCAN))
    seen, notes = send(file(mail(costs=office.accounts(), bad=b"PK\3\4", fax=tiff(3), fwd=inner)))
    assert [number_on(item.pictures[0]) for item in seen] == [1, 2, 3, 1, 2]
    assert '[Embedded file "costs"]\n[Page 2 (sheet 1 "Costs")]\n' in text_sent(backend)
    assert 'what is attached as "bad" was not read. It is damaged' in notes


def test_a_tool_result_may_be_an_office_file(gateway, backend):
    call = {"id": "a", "type": "function", "function": {"name": "get", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "a", "content": [file(word("Hello", png(RED)))]}
    gateway.chat(user(), {"role": "assistant", "tool_calls": [call]}, result, model="omni")
    assert "Hello" in text_sent(backend)
    assert colours(backend.seen) == [RED]


def test_responses_takes_an_office_file(gateway, backend):
    part = {"type": "input_file", "filename": "a.odt", "file_data": b64(office.odt())}
    gateway.send("/v1/responses", {"model": "omni", "input": [{"role": "user", "content": [part]}]})
    assert "Pay within thirty days of 007." in text_sent(backend)


def test_a_form_takes_an_office_file(gateway, backend):
    gateway.form("/v1/chat/completions", ("file", ("a.ods", office.ods())), ("model", "omni"))
    assert "| 007 | 2024-03-01 | 12.5% |" in text_sent(backend)
