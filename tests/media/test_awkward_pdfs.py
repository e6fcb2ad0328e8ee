"""PDFs whose content is not all in their pages' images or text, judged on what the model gets."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.media.document.attachments import MAX_BYTES, MAX_FILES, MAX_SEARCHED_PAGES
from gateway.media.document.xfa import form_text
from tests.support import awkward, media
from tests.support.documents import SCAN, pdf, report, tiff
from tests.support.fixtures import with_declared_limits
from tests.support.media import file, number_on, user
from tests.support.pdf_parts import PROSE, Pdf, annotation, lines, picture
from tests.support.stand_in import StandIn

BODY = lines(*PROSE * 3)


class Sent:
    def __init__(self, backend, reply):
        assert reply.status == 200, reply.data
        parts = backend.requests[-1]["messages"][0]["content"]
        self.text = "".join(part.get("text", "") for part in parts)
        self.cards = [number_on(item.pictures[0]) for item in backend.seen]
        self.notes = reply.notes


@pytest.fixture(scope="module")
def ask(module_start):
    backends = {
        "roomy": StandIn(model="roomy"),
        "one slot": StandIn(model="one slot", limits={"image": 1}),
        "16k": StandIn(model="16k", max_model_len=16384),
    }
    entries = map(with_declared_limits, backends.values())
    gateway = module_start(*entries, media={"document": {"max_pages": 400}})

    def ask(*documents, model="roomy", pages=None):
        options = {"document": {"pages": pages}} if pages else {}
        message = user(*(file(bytes(document)) for document in documents))
        return Sent(backends[model], gateway.chat(message, model=model, gateway=options))

    return ask


@pytest.mark.parametrize(
    "subtype",
    ["Text", "FreeText", "Highlight", "StrikeOut", "Caret", "Ink", "Square", "Stamp", "Popup"],
)
def test_a_comment_goes_beside_its_pages_image(ask, subtype):
    sent = ask(Pdf().page(BODY, [annotation(subtype, Contents="Sixty días", T="Ana")]))
    assert "image]\nComment: Sixty días (by Ana)\n[End" in sent.text


def test_a_comment_in_rich_text_is_read(ask):
    note = annotation("Text", RC="<body><p>Terms &amp; <b>fees</b></p></body>")
    assert "Comment: Terms & fees\n" in ask(Pdf().page(BODY, [note])).text


def test_a_links_description_is_no_comment(ask):
    assert "Comment" not in ask(Pdf().page(BODY, [annotation("Link", Contents="Section 2")])).text


def test_a_comment_is_sent_once(ask):
    notes = [annotation(kind, Contents="Sixty days") for kind in ("Popup", "Text")]
    sent = ask(Pdf().page(BODY, notes).page(BODY, notes), model="one slot")
    assert sent.text.count("Sixty days") == 2


@pytest.mark.parametrize("value", ["東京", "A long answer. " * 9])
def test_a_field_that_may_not_be_drawn_in_full_goes_as_text_too(ask, value):
    document = Pdf().page(BODY, [annotation("Widget", b"/FT/Tx", T="City", V=value)])
    document.catalog = b"/AcroForm<</Fields[]>>"
    assert f"City: {value}" in ask(document).text


@pytest.mark.parametrize(
    ("words", "encoding", "ordering"),
    [
        ("창고 재고", b"UniKS", b"Korea1"),
        ("仓库库存", b"UniGB", b"GB1"),
        ("倉庫庫存", b"UniCNS", b"CNS1"),
        ("倉庫のざいこ", b"UniJIS", b"Japan1"),
    ],
)
def test_words_in_a_cjk_font_that_is_not_embedded_go_as_text_too(ask, words, encoding, ordering):
    sent = ask(page_in_absent_font([words], encoding + b"-UCS2-H", ordering))
    assert words in sent.text
    assert len(sent.cards) == 1


@pytest.mark.parametrize(
    ("runs", "encoding"),
    [(["倉庫在庫"], b"UniJIS-UCS2-V"), (list("倉庫在庫"), b"UniJIS-UCS2-H")],
    ids=["in a column", "placed one by one"],
)
def test_letters_that_have_no_width_without_their_font_go_as_text(ask, runs, encoding):
    assert "倉庫在庫" in "".join(ask(page_in_absent_font(runs, encoding, b"Japan1")).text.split())


def page_in_absent_font(runs, encoding, ordering):
    font = (
        b"<</Type/Font/Subtype/Type0/BaseFont/Absent/Encoding/%s/DescendantFonts[<<"
        b"/Type/Font/Subtype/CIDFontType0/BaseFont/Absent/CIDSystemInfo<</Registry(Adobe)"
        b"/Ordering(%s)/Supplement 1>>>>]>>" % (encoding, ordering)
    )
    shown = b"".join(b"<%s> Tj 24 0 Td " % run.encode("utf-16-be").hex().encode() for run in runs)
    return Pdf().page(BODY + b"BT /G 24 Tf 90 300 Td %s ET" % shown, font=font)


@pytest.mark.parametrize("first", ["б", "ก", "क"])  # noqa: RUF001
def test_words_in_another_script_with_no_font_go_as_text_too(ask, first):
    document = Pdf()
    font = document.mapped_font(lambda code: chr(ord(first) + code % 3))
    assert first in ask(document.page(lines("abc", font=b"G"), font=font)).text


def test_text_that_any_machine_draws_is_not_sent_twice(ask):
    symbol = b"<</Type/Font/Subtype/Type1/BaseFont/Symbol>>"
    sent = ask(Pdf().page(BODY + lines("abc", at=(90, 300), font=b"G"), font=symbol))
    assert "harbour" not in sent.text


STAMPS = {
    "number": lines("EXH-000214", at=(480, 30)),
    "header and footer": lines(*PROSE[:2], at=(40, 835)) + lines("Page 2 of 9", at=(280, 30)),
    "watermark": lines("Scanned with a trial version", at=(200, 420)),
}


@pytest.mark.parametrize("in_form", [False, True])
@pytest.mark.parametrize("stamp", STAMPS.values(), ids=STAMPS)
def test_the_slot_goes_to_the_scan_whose_text_is_only_a_stamp(ask, stamp, in_form):
    document = Pdf().page(picture() + BODY).page(picture() + stamp, in_form=in_form)
    sent = ask(document, model="one slot")
    assert sent.cards == [2]
    assert "may miss" not in sent.notes


def test_a_stamped_scan_comes_before_a_cover_photograph(ask):
    document = Pdf().page(picture() + lines("Annual report")).page(picture() + STAMPS["number"])
    assert ask(document, model="one slot").cards == [2]


def test_a_comment_does_not_make_a_scan_a_page_of_text(ask):
    document = Pdf().page(picture() + BODY).page(picture(), [annotation("Text", Contents="Check")])
    assert ask(document, model="one slot").cards == [2]


def test_a_title_page_does_not_take_the_slot(ask):
    assert ask(Pdf().page(lines("Report")).page(picture() + BODY), model="one slot").cards == [2]


def test_a_stamped_scan_comes_before_the_pages_of_a_newer_document(ask):
    older = Pdf().page(BODY).page(picture() + STAMPS["number"])
    assert ask(older, Pdf().page(picture() + BODY), model="one slot").cards == [2]


def test_a_stamped_scan_keeps_its_image_in_a_full_context(ask):
    document = Pdf()
    for _ in range(29):
        document.page(picture() + BODY)
    assert 30 in ask(document.page(picture() + STAMPS["number"]), model="16k").cards


def test_a_stamped_scan_with_no_slot_is_read(ask):
    document = Pdf().page(picture() + STAMPS["number"]).page(picture() + STAMPS["number"])
    sent = ask(document, model="one slot")
    assert "the image of page 2, so the model read it" in sent.notes
    assert sent.cards == [1]


@pytest.mark.parametrize(
    "mapping",
    [lambda code: chr(code + 3), lambda code: chr(0x2700 + code), lambda code: chr(0xF000 + code)],
    ids=["shifted", "symbols", "private use"],
)
def test_the_slot_goes_to_the_page_whose_text_is_gibberish(ask, mapping):
    document = Pdf().page(picture() + BODY)
    document.page(picture() + lines(*PROSE, font=b"G"), font=document.mapped_font(mapping))
    assert ask(document, model="one slot").cards == [2]


def cover(**files):
    return Pdf().page(picture() + BODY).attach(files)


def test_the_files_of_a_portfolio_follow_its_cover(ask):
    files = {"a.pdf": report(2), "b.csv": b"fee,12", "c.png": media.image(number=7), "d": tiff(2)}
    sent = ask(cover(**files))
    assert sent.cards == [1, 1, 2, 7, 1, 2]
    assert '[Embedded file "b.csv"]\n[Page 4]\nfee,12\n' in sent.text
    assert sent.notes == ""


def test_an_attached_animation_gives_its_first_frame_and_a_note(ask):
    assert 'in "a", only the first' in ask(cover(a=awkward.animation("GIF"))).notes


def test_an_attached_pdf_with_no_slot_goes_as_text(ask):
    assert "Order 4102" in ask(cover(a=report(2)), model="one slot").text


def test_attached_scans_with_no_slot_are_read_and_not_refused(ask):
    sent = ask(cover(a=pdf(SCAN, SCAN)), model="one slot")
    assert "the image of page 3, so the model read" in sent.notes


def test_a_file_attached_to_a_page_is_read_once(ask):
    document = cover(same=report(1))
    files = [document.file("same", report(1)), document.file("other", pdf(SCAN, SCAN))]
    document.page(picture(), [annotation("FileAttachment", b"/FS " + each) for each in files])
    assert ask(document).cards == [1, 2, 1, 1, 2]


def test_a_file_on_a_page_of_a_long_pdf_is_named(ask):
    document = Pdf()
    document.page(BODY, [annotation("FileAttachment", b"/FS " + document.file("a.txt", b"Text"))])
    for _ in range(MAX_SEARCHED_PAGES):
        document.page()
    assert '"a.txt" was not read' in ask(document, model="one slot").notes


def test_pages_can_be_chosen_among_the_attached(ask):
    sent = ask(cover(a=report(2), b=report(3)), pages="5-")
    assert sent.cards == [2, 3]
    assert '"a" was not read' in sent.notes


def test_choosing_only_the_documents_own_pages_names_what_is_attached(ask):
    sent = ask(cover(a=report(2)), pages=1)
    assert sent.cards == [1]
    assert '"a" was not read' in sent.notes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"PK\3\4" + bytes(99), "damaged or cut off"),
        (lambda: pdf("Secret", locked=True), "password-protected"),
        (lambda: report(2)[:300], "damaged"),
        (lambda: media.image()[:1500], "damaged"),
        (lambda: bytes(range(128, 256)) * 3, "Save text as UTF-8"),
        (lambda: report(400), "media.document.max_pages"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_the_next_is_read(ask, make, cause):
    sent = ask(cover(bad=make(), good=media.image(number=9)))
    assert '"bad" was not read' in sent.notes
    assert cause in sent.notes
    assert sent.cards == [1, 9]


def test_nesting_is_bounded(ask):
    inner = b"Innermost"
    for _ in range(4):
        inner = bytes(cover(a=inner))
    sent = ask(inner)
    assert len(sent.cards) == 4
    assert '"a/a/a/a" was not read' in sent.notes


def test_the_number_of_files_is_bounded(ask):
    sent = ask(cover(**{f"f{n}": b"Text" for n in range(MAX_FILES + 30)}))
    assert sent.text.count("Text") == MAX_FILES
    assert "and 10 more was not read" in sent.notes


def test_the_unpacked_size_is_bounded(ask):
    assert f"Only {MAX_BYTES} bytes" in ask(cover(a=bytes(MAX_BYTES + 1))).notes


TEMPLATE = (
    "<template><subform><draw><value><text>Order form</text></value></draw><field name='item'>"
    "<caption><value><text>Goods</text></value></caption><event><script>run()</script></event>"
    "</field></subform></template>"
)
DATA = (
    "<xfa:datasets><xfa:data><order><item>Bänke</item><row><n>2</n></row><row><n>5</n></row><none/>"
    "<remark><body><p>Ring <b>twice</b></p></body></remark>"
    "<photo xfa:contentType='image/png'>AAAA</photo></order></xfa:data></xfa:datasets>"
)


@pytest.mark.parametrize(
    "packets",
    [{"template": TEMPLATE, "datasets": DATA}, {"whole": f"<xdp:xdp>{TEMPLATE}{DATA}</xdp:xdp>"}],
    ids=["packets", "one stream"],
)
def test_a_dynamic_form_gives_its_wording_and_values(ask, packets):
    sent = ask(Pdf().page(lines("Please wait")).xfa(**packets))
    assert sent.text.splitlines()[2:-2] == [
        "[Form]",
        "Order form",
        "Goods (item)",
        "[Form data]",
        "order.item: Bänke",
        "order.row.n: 2",
        "order.row.n: 5",
        "order.remark: Ring twice",
        "order.photo: [a picture]",
    ]
    assert "dynamic (XFA) form" in sent.notes


def test_a_static_form_adds_only_the_values_that_its_fields_lack(ask):
    field = annotation("Widget", b"/FT/Tx", T="item", V="Bänke")
    sent = ask(Pdf().page(BODY, [field]).xfa(dynamic=False, template=TEMPLATE, datasets=DATA))
    assert "Ring twice" in sent.text
    assert "order.item" not in sent.text
    assert sent.notes == ""


@pytest.mark.parametrize(
    "xml", [DATA[:-9], f'<!DOCTYPE a [<!ENTITY b "c">]>{DATA}', "<a>" * 5000 + "</a>" * 5000]
)
def test_form_data_that_is_broken_or_unsafe_gets_a_note(ask, xml):
    assert "XFA form could not be read" in ask(Pdf().page(BODY).xfa(datasets=xml)).notes


@given(st.integers(0, len(DATA)), st.integers(0, 20), st.binary(max_size=9))
def test_damaged_form_data_is_read_or_raises_value_error(at, length, patch):
    data = DATA.encode()
    with suppress(ValueError):
        assert isinstance(form_text([data[:at] + patch + data[at + length :]], None), str)
