"""One page of an uploaded document."""

import base64
import io

import pytest
from PIL import Image

from gateway.server.routes import documents as route
from tests.support import documents, media, office
from tests.support.media import user
from tests.support.schemas import check
from tests.support.stand_in import StandIn

RED, BLUE = office.png("red"), office.png("blue")
MAIL = office.mail(**{"orders.pdf": documents.report(2), "deck.pptx": office.deck()})


def upload(gateway, data, name="a"):
    return gateway.form("/v1/files", ("file", (name, data))).json["id"]


def ask(gateway, file_id, number):
    return gateway.send(f"/v1/gateway/files/{file_id}/pages/{number}")


def page_of(gateway, data, number=1):
    return check(ask(gateway, upload(gateway, data), number).json, "DocumentPage")


def pictures(page):
    encoded = (url.partition(";base64,")[2] for url in page["images"])
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


@pytest.mark.parametrize(
    ("data", "number", "total", "unit", "words"),
    [
        (documents.report(3), 2, 3, "page", "Order 4102"),
        (office.word("Clause nine"), 1, 1, "section", "Clause nine"),
        (office.deck(), 2, 5, "slide", "[This slide is empty]"),
        (office.epub("<p>First</p>", "<p>Second</p>"), 2, 2, "chapter", "Second"),
        (MAIL, 1, 8, "page", "Papers"),
        (MAIL, 3, 8, "page", "Order 4102"),
        (MAIL, 5, 8, "page", "[This slide is empty]"),
        ("São Paulo\r\n".encode("utf-16"), 1, 1, "section", "São Paulo"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_page_has_its_place_and_its_text(gateway, data, number, total, unit, words):
    page = page_of(gateway, data, number)
    assert (page["page"], page["pages"], page["unit"]) == (number, total, unit)
    assert words in page["text"]
    assert [note for note in page["notes"] if "'pages'" in note] == []


def test_each_page_is_what_the_model_gets_for_that_number(gateway, backend):
    file_id = upload(gateway, MAIL)
    for number in range(1, 9):
        page = ask(gateway, file_id, number).json
        part = {"type": "file", "file": {"file_id": file_id, "pages": number}}
        gateway.chat(user(part), model="omni")
        drawn = [media.number_on(item.pictures[0]) for item in backend.seen]
        assert [media.number_on(each) for each in pictures(page)] == drawn
        content = backend.requests[-1]["messages"][0]["content"]
        assert drawn or page["text"] in "".join(each.get("text", "") for each in content)


@pytest.mark.parametrize(
    "data", [documents.pdf(*[documents.SCAN] * 3), documents.tiff(3)], ids=["pdf", "tiff"]
)
def test_a_scanned_page_is_a_picture(gateway, data):
    page = page_of(gateway, data, 3)
    assert [media.number_on(each) for each in pictures(page)] == [3]
    assert page["text"] == ""
    assert page["notes"] == []


def test_a_sheet_and_an_attached_file_give_their_names(gateway):
    book = office.workbook(lambda _, sheet: sheet.write(0, 0, "Total"))
    assert page_of(gateway, book)["title"] == "Data"
    assert page_of(gateway, office.mail(**{"a.xlsx": book}), 2)["title"] == "a.xlsx: Data"


def test_a_slide_has_only_its_own_pictures(gateway):
    page = page_of(gateway, office.picture_deck([RED], [BLUE, office.png("lime")]), 2)
    colours = [each.getpixel((9, 9)) for each in pictures(page)]
    assert sorted(colours) == [(0, 0, 255), (0, 255, 0)]


def test_a_large_page_is_shrunk_with_a_note(gateway):
    page = page_of(gateway, documents.tiff(2, size=(2000, 2400)))
    ((width, height),) = (each.size for each in pictures(page))
    assert width * height <= 2_200_000
    assert page["notes"] == [f"the page was shrunk to {width}x{height} pixels."]


def test_pictures_are_bounded_in_number_and_size_with_notes(gateway):
    shades = [office.png((shade, 0, 0)) for shade in range(17)]
    page = page_of(gateway, office.word(office.png("blue", (3000, 1000)), *shades))
    first, *rest = pictures(page)
    assert first.width * first.height <= 2_200_000
    assert [each.getpixel((0, 0))[0] for each in rest] == list(range(15))
    assert page["notes"] == [
        "pictures 17-18 were left out, since a reply holds only 16.",
        "picture 1 was shrunk.",
    ]


def test_pictures_are_bounded_in_bytes_with_a_note(gateway, monkeypatch):
    monkeypatch.setattr(route, "MAX_PICTURE_BYTES", 2 * len(RED))
    page = page_of(gateway, office.word(RED, BLUE))
    assert len(page["images"]) == 1
    assert "1 of its pictures did not fit" in page["notes"][0]


def test_long_text_is_cut_between_characters_with_a_note(gateway):
    page = page_of(gateway, ("\ufeff" + "港の朝は静かだ。" * 20_000).encode())
    assert page["text"] == ("港の朝は静かだ。" * 20_000)[: 256 * 1024 // 3]
    assert "of its 480000 bytes" in page["notes"][0]


@pytest.mark.parametrize("number", ["4", "0", "-1", "1.5", "two", "9" * 5000, "%C2%B2"], ids=len)
def test_a_page_that_is_not_there_says_how_many_are(gateway, number):
    reply = ask(gateway, upload(gateway, documents.report(3), "a.pdf"), number)
    assert reply.error == (400, "invalid_request", "number")
    assert '"a.pdf" has 3 pages' in reply.json["error"]["message"]


@pytest.mark.parametrize("data", [b"Some words.", office.word("Some words.")], ids=["txt", "docx"])
def test_a_file_with_no_fixed_pages_has_only_one(gateway, data):
    assert "has 1 section," in ask(gateway, upload(gateway, data), 2).json["error"]["message"]


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (media.image(), "is an image, and has no pages"),
        (media.video(), "is a video, and has no pages"),
        (documents.pdf("One", locked=True), "password-protected"),
        (documents.report(2)[:200], "damaged"),
        (bytes(range(256)), "known format"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_cannot_be_shown_is_named(gateway, data, why):
    reply = ask(gateway, upload(gateway, data, "mine"), 1)
    assert reply.status == 400
    assert '"mine"' in reply.json["error"]["message"]
    assert why in reply.json["error"]["message"]


def test_another_keys_file_is_not_found(gateway):
    file_id = upload(gateway, documents.report(1))
    assert ask(gateway.with_key("another key"), file_id, 1).error[:2] == (404, "file_not_found")


def test_a_page_counts_as_a_request(start):
    keys = [{"name": "a", "key": "a-long-enough-key", "requests_per_minute": 1}]
    gateway = start(StandIn(), keys=keys).with_key("a-long-enough-key")
    assert ask(gateway, upload(gateway, b"Some words."), 1).status == 429


def test_a_document_over_the_page_limit_is_counted_once_and_each_page_read_once(start, jobs):
    backend = StandIn()
    gateway = start(backend, media={"document": {"max_pages": 2}})
    # With this purpose, nothing is prepared in the background.
    form = ("file", ("a.pdf", documents.report(5))), ("purpose", "batch")
    file_id, calls = gateway.form("/v1/files", *form).json["id"], len(backend.requests)
    assert [ask(gateway, file_id, number).json["page"] for number in (5, 2, 5)] == [5, 2, 5]
    assert jobs == ["probe", "count_pages", *["analyse_page", "render_media"] * 2]
    assert len(backend.requests) == calls
