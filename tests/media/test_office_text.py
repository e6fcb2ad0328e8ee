"""The text of office files, as analysis stores it."""

import datetime as dt
import io
import re
import zipfile

import anydoc
import docx
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE

from gateway.config.media import DocumentSettings
from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.analyse import analyse_document
from gateway.media.document.office.number_formats import formatter
from gateway.media.document.office.reading_order import ShapeBox, reading_order
from gateway.media.files import hash_file, read_spans
from gateway.media.probe import probe
from tests.support import office
from tests.support.office import edited, png, related, word, workbook, zipped

BODY, SHEET = "word/document.xml", "xl/worksheets/sheet1.xml"
EDIT = 'w:id="1" w:author="Editor"'


class Read:
    def __init__(self, info):
        self.info, self.notes = info, " ".join(info.notes)
        self.pages = [t.decode() for t in read_spans(info.file.path, [p.span for p in info.pages])]
        self.text = "\n".join(self.pages)


@pytest.fixture
def read(tmp_path):
    def read(data, pages=None):
        (tmp_path / "in").write_bytes(data)
        source = hash_file(tmp_path / "in")
        assert probe(source, None, True, 10**8).kind == "document"
        return Read(analyse_document(source, pages, DocumentSettings(), 10**8, tmp_path / "out"))

    return read


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def rows(*values):
    return workbook(lambda _, sheet: [sheet.write_row(at, 0, v) for at, v in enumerate(values)])


def test_a_word_document_keeps_its_order_and_its_text_as_typed(read):
    assert read(office.contract()).text.split("\n\n") == [
        "[Header] Harbour Ltd",
        "# Terms",
        "Agent 007 pays 5*3 [net] to a_b_c <soon> within thirty days of 10³\n"
        '[Comment by Legal on "thirty days": Too long?]',
        "1. Sign\n2. Pay",
        "| Region | Item | Cost |\n|---|---|---|\n| North | a\\|b | 1 |\n"
        "| North | two<br>lines | 2 |",
        "[Picture 1: The site]",
        "The end.",
        "[Footer] Confidential",
    ]


def test_tracked_changes_are_accepted_with_a_note(read):
    deleted = f"<w:del {EDIT}><w:r><w:delText>10</w:delText></w:r></w:del>"
    got = read(word(f"<w:p>{run('$')}{deleted}<w:ins {EDIT}>{run('20')}</w:ins></w:p>"))
    assert got.text == "$20"
    assert "tracked changes" in got.notes


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ("<w:p><w:r><w:t>A</w:t><w:noBreakHyphen/><w:t>1</w:t></w:r></w:p>", "A-1"),
        ('<w:p><w:r><w:sym w:font="Symbol" w:char="F0B3"/><w:t>5</w:t></w:r></w:p>', "≥5"),
        (
            f"<w:p>{run('Be')}<w:r><w:pict><w:txbxContent><w:p>{run('Box')}</w:p></w:txbxContent>"
            f"</w:pict></w:r>{run('fore')}</w:p>",
            "Before\n\nBox",
        ),
        (
            f"<w:tbl><w:sdt><w:sdtContent><w:tr><w:tc><w:p>{run('a')}</w:p></w:tc>"
            f"<w:tc><w:p>{run('b')}</w:p></w:tc></w:tr></w:sdtContent></w:sdt></w:tbl>",
            "| a | b |\n|---|---|",
        ),
        (
            '<w:p><w:r><w:object><OLEObject ProgID="Visio"/></w:object></w:r></w:p>',
            "[Embedded object, not included: Visio]",
        ),
    ],
)
def test_word_content_that_is_not_a_plain_run_is_kept(read, xml, text):
    assert read(word(xml)).text == text


def test_a_footnote_follows_the_paragraph_that_cites_it(read):
    data = word(f'<w:p>{run("Cited")}<w:r><w:footnoteReference w:id="2"/></w:r></w:p>', "Next")
    notes = f'<w:footnotes {office.W}><w:footnote w:id="2"><w:p>{run("Source")}</w:p>'
    data = related(data, BODY, "footnotes", "word/fn.xml", f"{notes}</w:footnote></w:footnotes>")
    assert read(data).text == "Cited[^1]\n\n[^1]: Source\n\nNext"


@pytest.mark.parametrize(
    ("picture", "why"),
    [(b"\1\0\0\0" + bytes(80), "such as EMF"), (png("red")[:90], "could not be decoded")],
)
def test_a_picture_that_cannot_be_shown_is_a_note(read, picture, why):
    got = read(zipped(office.parts_of(word(png("red"))) | {"word/media/image1.png": picture}))
    assert got.text == "[Picture, not included]"
    assert why in got.notes


def test_a_picture_has_its_marker_and_its_bytes_in_the_file(read):
    info = read(word("Café", png("red"))).info
    [picture] = info.pages[0].embedded
    spans = read_spans(info.file.path, [(picture.marker, 11), picture.span])
    assert list(spans) == [b"[Picture 1]", png("red")]


def test_macros_are_noted(read):
    assert "macros" in read(zipped(office.parts_of(word("A")) | {"word/vbaProject.bin": "x"})).notes


def test_each_slide_is_a_page_at_its_true_position(read):
    assert read(office.deck()).pages == [
        "## Plan\n\n- Hire\n- Ship\n\n[Speaker notes]\nSpeak slowly.",
        "[This slide is empty]",
        "[This slide is hidden]\n\nBackup",
        "Left\n\nRight\n\nBottom",
        "[Chart: line]\n|  | Sales |\n|---|---|\n| Q1 | 10 |\n| Q2 |  |\n| Q3 | 30.5 |\n\n"
        "[Picture 1: image.png]",
    ]


def test_a_slide_has_its_comments_with_their_authors(read):
    authors = '<l><cmAuthor id="0" name="Review"/></l>'
    data = related(office.deck(), "ppt/presentation.xml", "commentAuthors", "ppt/a.xml", authors)
    comments = '<l><cm authorId="0"><text>Add a title</text></cm></l>'
    data = related(data, "ppt/slides/slide2.xml", "comments", "ppt/c.xml", comments)
    assert read(data, ((2, 2),)).text.endswith("[Comment by Review: Add a title]")


@pytest.mark.parametrize("order", [[(0, 0), (0, 5), (5, 0), (5, 5)], [(0, 0), (5, 0), (0, 5)]])
def test_shapes_in_columns_or_in_rows_keep_the_authors_order(order):
    assert reading_order([ShapeBox(x, y, 4, 4) for x, y in order]) == list(range(len(order)))


@pytest.mark.parametrize("since_1904", [False, True])
def test_every_sheet_is_read_as_it_is_shown(read, since_1904):
    got = read(office.accounts(since_1904=since_1904))
    assert [page.title for page in got.info.pages] == ["Costs", "Blank", "Rates"]
    assert got.pages == [
        "Costs for March\n\n[Cells A3:D6]\n| Code | Due | Share | Amount |\n|---|---|---|---|\n"
        "| 007 | 2024-03-01 | 12.5% | $1,234.50 |\n| 007 | 2024-03-02 13:30:00 | 0.3 | =D4*2 |\n\n"
        '[Comment by Audit on D4 ("$1,234.50", in the row of "007"): Check this]',
        "[This sheet is empty]",
        "[This sheet is hidden]\n| Rate | 4111111111111111 |\n|---|---|",
    ]
    assert "no saved result" in got.notes


def test_a_formula_is_not_shown_as_the_zero_that_its_writer_saved(read):
    def fill(book, sheet):
        sheet.write_formula("A1", "=1+1")
        sheet.write_formula("B1", "=2+2", value=4)

    assert "| =1+1 | 4 |" in read(workbook(fill)).text


@pytest.mark.parametrize(
    ("code", "stored", "shown"),
    [
        ("General", "0.30000000000000004", "0.3"),
        ("General", "1.2345678901234567E+16", "12345678901234567"),
        ("General", "1E-7", "0.0000001"),
        ("0.00", "2.675", "2.675"),
        ("0%", "0.04375", "4.375%"),
        ("$0.00", "0.0599999999999454", "$0.06"),
        ("$0.00", "-0.666666666666667", "≈-$0.666667"),
        ("0.00000000", "0.123456789", "≈0.12345679"),
        ('0.0,,"M"', "2543211", "2.543211M"),
        ("m/d/yy", "45352.5625", "2024-03-01 13:30"),
        ("000-0000", "12345", "001-2345"),
        ("#,##0.00 [$€-407]", "-1234.5", "-1,234.50 €"),
        ("#,##0;(#,##0)", "-1200", "(1,200)"),
        ("0;[Red]0", "-5", "-5"),
        ('0.0,,"M"', "2500000", "2.5M"),
        ('0 "days"', "3", "3 days"),
        (";;;", "42", "42"),
        ("m/d/yy", "45352", "2024-03-01"),
        ("d-mmm", "59", "1900-02-28"),
        ("h:mm AM/PM", "0.5625", "13:30"),
        ("[h]:mm:ss", "1.5", "36:00:00"),
        ("mm:ss.0", "0.000712963", "00:01:01.6"),
        ("yyyy-mm-dd hh:mm", "45352.99999999", "2024-03-02 00:00"),
    ],
)
def test_a_number_follows_its_format(code, stored, shown):
    assert formatter(code)(stored) == shown


def test_a_second_table_gets_its_own_header(read):
    text = read(rows(["Item", "Cost"], ["Tea", 2], [], ["Town", "Size"], ["Leeds", 9])).text
    assert text.endswith("[Cells A4:B5]\n| Town | Size |\n|---|---|\n| Leeds | 9 |")


def test_a_far_cell_costs_one_line(read):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write("XFD1048576", dt.date(2024, 3, 1), book.add_format({"num_format": 14}))

    assert read(workbook(fill)).text.endswith("|---|---|\n\nXFD1048576: 2024-03-01")


def test_a_merged_label_is_repeated_and_a_merged_number_is_not(read):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["Region", "Total", "Town"])
        sheet.merge_range("A2:A3", "North")
        sheet.merge_range("B2:B3", 50)
        sheet.write_column("C2", ["York", "Hull"])

    assert read(workbook(fill)).text.endswith("| North | 50 | York |\n| North |  | Hull |")


def test_a_sheet_has_its_hidden_rows_links_pictures_and_text_boxes(read):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_url("A2", "https://example.com/", string="site")
        sheet.set_row(1, options={"hidden": True})
        sheet.insert_image("D1", "p.png", {"image_data": io.BytesIO(png("red"))})
        sheet.insert_textbox("D9", "Draft")

    assert read(workbook(fill)).text == (
        "[Hidden rows, which are included: 2]\n| a | b |\n|---|---|\n"
        "| [site](https://example.com/) |  |\n\n[Picture 1: p.png]\n\nDraft"
    )


def test_a_thread_replaces_the_copy_that_excel_saves_for_old_versions(read):
    people = '<l><person id="p" displayName="Audit"/></l>'
    data = related(office.accounts(), "xl/workbook.xml", "person", "xl/p.xml", people)
    entry = '<threadedComment ref="D4" personId="p" {}><text>{}</text></threadedComment>'
    thread = "<l>" + entry.format("", "Why?") + entry.format('parentId="1"', "Rent.") + "</l>"
    text = read(related(data, SHEET, "threadedComment", "xl/t.xml", thread), ((1, 1),)).text
    on = 'by Audit on D4 ("$1,234.50", in the row of "007")'
    assert text.endswith(f"|\n\n[Comment {on}: Why?]\n[Reply {on}: Rent.]")


def test_opendocument_text_has_its_header_comments_and_pictures(read):
    assert read(office.odt()).text == (
        "[Header] Harbour Ltd\n\n# Terms\n\nPay within thirty days of 007.\n"
        '[Comment by Legal on "thirty days": Too long?]\n\n[Picture 1]'
    )


def test_opendocument_slides_keep_their_positions(read):
    first = "Top\n\nBottom\n\n[Speaker notes]\nSpeak slowly."
    assert read(office.odp()).pages == [first, "[This slide is empty]", "Last"]


def test_a_million_empty_rows_of_an_opendocument_sheet_cost_nothing(read):
    assert read(office.ods()).pages == [
        "| Code | Due | Share |\n|---|---|---|\n| 007 | 2024-03-01 | 12.5% |\n\n"
        '[Comment by Audit on A2 ("007"): Check this]',
        "[This sheet is hidden]\n[Cells A1:B1]\n| Rate | =SUM(A2:A3) |\n|---|---|",
    ]


def test_repeated_rows_are_written_out(read):
    assert read(office.ods(repeats=500)).text.count("| 007 |") == 500


def test_a_sheet_can_be_chosen_beside_one_that_is_too_large(read):
    assert "Rate" in read(office.ods(repeats=10**9), ((2, 2),)).text


def test_rtf_has_its_header_and_comments_and_no_deleted_text(read):
    got = read(
        rb"{\rtf1\ansi{\header Harbour\par}{\footer Draft\par}Caf\'e9 costs {\deleted 10}"
        rb"{\*\atrfstart 1}{\revised 20}{\*\atrfend 1}{\*\atnauthor Legal}\chatn"
        rb"{\*\annotation Too much?} a m{\super 2}.\par}"
    )
    assert got.text == (
        '[Header] Harbour\n\nCafé costs 20 a m².\n[Comment by Legal on "20": Too much?]\n\n'
        "[Footer] Draft"
    )
    assert "tracked changes" in got.notes


def test_a_book_has_a_page_for_each_chapter(read):
    got = read(office.epub("<p>Cover</p>", "<h1>Tides</h1><div>One</div><div>Two</div>"), ((2, 2),))
    assert got.text == "# Tides\n\nOne\n\nTwo"
    assert (got.info.pages[0].unit, got.info.pages[0].title) == ("chapter", "Tides")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("contract.doc", "| North | a\\|b | 1 |"),
        ("accounts.xls", "| 007 | 2024-03-01 | 12.5% | $1,234.50 |"),
        ("accounts.xls", "[This sheet is hidden]\n| Rate | 4111111111111111 |"),
    ],
)
def test_an_old_format_is_read_with_a_note_on_what_it_lacks(read, name, text):
    got = read((office.DATA / name).read_bytes())
    assert text in got.text
    assert "old format" in got.notes


def styled(text, style):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"


RAISED, LOWERED = (f'<w:vertAlign w:val="{each}script"/>' for each in ("super", "sub"))
ODF_RAISED = 'style:text-position="30% 58%"'
SYMBOL = '<w:rFonts w:ascii="Symbol"/>'


def in_word(*runs):
    return word(f"<w:p>{''.join(runs)}</w:p>")


def in_odf(data, old, new, **styles):
    """Return the file with some text replaced, and these text properties by their style's name."""
    added = "".join(
        f'<style:style style:name="{name}"><style:text-properties {properties}/></style:style>'
        for name, properties in styles.items()
    )
    parts = office.parts_of(edited(data, "content.xml", old, new))
    empty, end = b"<office:automatic-styles/>", b"</office:automatic-styles>"
    xml = parts["content.xml"].replace(empty, b"<office:automatic-styles>" + end)
    return zipped(parts | {"content.xml": xml.replace(end, added.encode() + end)})


def span(style, text):
    return f'<text:span text:style-name="{style}">{text}</text:span>'


def slide_in_symbol():
    show = pptx.Presentation()
    shapes = show.slides.add_slide(show.slide_layouts[6]).shapes
    paragraph = shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs[0]
    for text, font in ("5 ", "Arial"), ("m", "Symbol"), ("g", "Arial"):
        paragraph.add_run().text = text
        paragraph.runs[-1].font.name = font
    return office.saved(show)


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_word(styled("5 m", SYMBOL), run("g")),
        lambda: in_word(run("5 "), styled("\uf06d", SYMBOL), run("g")),
        lambda: in_odf(office.odt(), "007", f"5 {span('S', 'm')}g", S='style:font-name="Symbol1"'),
        lambda: rb"{\rtf1{\fonttbl{\f0 Arial;}{\f1\fcharset2 Symbol;}}5 {\f1 m}g}",
        lambda: rb"{\rtf1{\fonttbl{\f0 Arial;}{\f1\fcharset2 Symbol;}}5 {\f1\u-3987 m}g}",
        slide_in_symbol,
    ],
)
def test_micrograms_in_the_symbol_font_are_not_read_as_milligrams(read, make):
    assert "5 μg" in read(make()).text


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: in_word(run("2"), styled("n", RAISED)), "2^n"),
        (lambda: in_word(run("1"), styled("st", RAISED)), "1st"),
        (lambda: in_word(run("101"), styled("2", LOWERED)), "101₂"),
        (lambda: rb"{\rtf1 2{\super n} 101{\sub 2}}", "2^n 101₂"),
        (
            lambda: office.epub('<p>2<sup>n</sup> <input type="checkbox" checked=""/></p>'),
            "2^n [x]",
        ),
    ],
)
def test_raised_and_lowered_text_does_not_join_a_number(read, make, text):
    assert read(make()).text == text


def raised_by_word_style():
    document = docx.Document()
    document.styles.add_style("Raised", WD_STYLE_TYPE.CHARACTER).font.superscript = True
    paragraph = document.add_paragraph("10")
    paragraph.add_run("3", "Raised")
    paragraph.add_run(" or 4", "Raised")._r.rPr.get_or_add_vertAlign().val = "baseline"
    return office.saved(document)


def raised_by_odf_style():
    style = f'<style:style style:name="R"><style:text-properties {ODF_RAISED}/></style:style>'
    data = edited(office.odt(), "content.xml", "007", f"10{span('R', '3')} or 4")
    named = f"<office:styles>{style}</office:styles>"
    return edited(data, "styles.xml", "<office:styles/>", named)


def raised_in_odf(inner):
    return in_odf(office.odp(), "Top", f"10{span('R', inner)} or 4", R=ODF_RAISED)


@pytest.mark.parametrize(
    "make",
    [
        raised_by_word_style,
        raised_by_odf_style,
        lambda: raised_in_odf("<text:a>3</text:a>"),
        lambda: raised_in_odf('<text:bookmark text:name="b"/>3'),
    ],
)
def test_text_is_raised_by_a_named_style_and_inside_a_link(read, make):
    assert "10³ or 4" in read(make()).text


def test_speaker_notes_are_labelled_before_a_slide_that_is_linked_to(read):
    show = pptx.Presentation()
    first, second = (show.slides.add_slide(show.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text, second.shapes.title.text = "Agenda", "Costs"
    first.notes_slide.notes_text_frame.text = "Speak slowly."
    run = first.shapes.title.text_frame.paragraphs[0].runs[0]
    link = first.part.relate_to(second.part, f"{office.RELATIONSHIPS}/slide")
    run._r.get_or_add_rPr().add_hlinkClick(link).set("action", "ppaction://hlinksldjump")
    assert "[Speaker notes]\nSpeak slowly." in read(office.saved(show)).text


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_word(styled("Draft", "<w:vanish/>")),
        lambda: in_odf(office.odt(), "007", span("H", "Draft"), H='text:display="none"'),
        lambda: rb"{\rtf1 {\v Draft}}",
    ],
)
def test_hidden_text_is_sent_with_a_note(read, make):
    got = read(make())
    assert "Draft" in got.text
    assert "hidden text" in got.notes


def test_a_filled_opendocument_form_has_its_values(read):
    fields = (
        '<form xmlns="urn:f"><checkbox id="a" label="Agreed" current-state="checked"/>'
        '<text id="b" current-value="Leeds"/></form>'
    )
    controls = "".join(f'<draw:control draw:control="{name}"/> ' for name in "abc")
    data = edited(office.odt(), "content.xml", "007", controls)
    data = edited(data, "content.xml", "<office:text>", f"<office:text>{fields}")
    assert "☒ Agreed [Leeds] [Form control, not included]" in read(data).text


def test_a_list_that_starts_at_its_second_level_has_one_label(read):
    items = "<text:list><text:list-item>{}</text:list-item></text:list>"
    nested = items.format(items.format("<text:p>Deep</text:p>"))
    data = edited(office.odt(), "content.xml", "</office:text>", f"{nested}</office:text>")
    assert read(data).text.endswith("\n  - Deep")


@pytest.mark.parametrize(
    ("rtf", "text"),
    [
        (rb"A{\*\annotation Caf\uc2\u233\'c3\'a9}", "A\n[Comment: Café]"),
        (rb"{\fonttbl{\f0 A;}{\f1\fcharset204 B;}}{\header\f1\'c4\'e0}A", "[Header] Да\n\nA"),
        (rb"\u233?t\u233\'e9 \uc0\u233 t", "été ét"),
        (rb"A{\shp{\*\shpinst{\sp{\sn gtextUNICODE}{\sv Draft}}}}", "A\nDraft"),
        (rb"A{\shp{\*\shpinst{\shptxt Box\par}}}", "A\nBox"),
        (rb"\{\{ \\{\b a}", "{{ \\a"),
    ],
)
def test_rtf_keeps_its_characters_and_the_words_of_its_shapes(read, rtf, text):
    assert read(rb"{\rtf1 %s}" % rtf).text == text


def test_a_rounded_number_is_marked_and_noted(read):
    got = read(workbook(lambda b, sheet: sheet.write("A1", 1 / 3, b.add_format({"num_format": 2}))))
    assert got.text == "A1: ≈0.333333"
    assert "were rounded" in got.notes


@pytest.mark.parametrize(
    ("shown", "text"), [("13%", "13% (=12.5%)"), ("12,50 %", "12,50 %"), ("-", "- (=12.5%)")]
)
def test_an_opendocument_number_has_its_value_if_its_format_hides_digits(read, shown, text):
    parts = office.parts_of(office.ods())
    cell = rf"\1><text:p>{shown}</text:p></table:table-cell>".encode()
    parts["content.xml"] = re.sub(rb'(value="0.125"[^>]*)/>', cell, parts["content.xml"])
    assert f"| {text} |" in read(zipped(parts)).text


def test_a_sheet_shows_what_is_struck_out_or_raised(read):
    def fill(book, sheet):
        struck = book.add_format({"font_strikeout": True})
        sheet.write("A1", 50, struck)
        sheet.write_rich_string("B1", struck, "old", " new")
        sheet.write_rich_string("C1", "10", book.add_format({"font_script": 1}), "3")

    assert "| ~~50~~ | ~~old~~ new | 10³ |" in read(workbook(fill)).text


def test_an_opendocument_sheet_shows_what_is_struck_out(read):
    data = in_odf(office.ods(), "007", span("X", "old"), X='style:text-line-through-type="single"')
    assert "| ~~old~~ |" in read(data).text


def test_an_array_formula_is_not_filled_with_the_zeros_that_its_writer_saved(read):
    def fill(book, sheet):
        sheet.write_column("A1", [1, 2, 0])
        sheet.write_array_formula("B1:B2", "{=A1:A2*2}")

    assert read(workbook(fill)).text.endswith(
        "| 1 | =A1:A2*2 (fills B1:B2) |\n|---|---|\n| 2 |  |\n| 0 |  |"
    )


def test_a_lone_header_stays_over_its_column(read):
    assert read(rows(["", "", "Total"], ["a", 1, 2], ["b", 3, 4])).text.startswith(
        "|  |  | Total |"
    )


def test_a_package_with_only_its_main_part_is_read(read):
    assert read(zipped({BODY: office.parts_of(word("Hello"))[BODY]})).text == "Hello"


@pytest.mark.parametrize("error", [TypeError, type("PanicException", (BaseException,), {})])
def test_a_converter_that_fails_costs_an_email_only_that_attachment(read, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(anydoc, "to_document", fail)
    got = read(office.mail(terms=word("Lost"), costs=office.accounts()))
    assert "$1,234.50" in got.text
    assert '"terms" was not read' in got.notes


def test_attached_html_goes_as_source_unless_it_is_long(read):
    got = read(office.mail(short=b"<p>One</p>", long=b"<p>Two" + b"<span></span>" * 1000))
    assert got.pages[1:] == ["<p>One</p>", "Two"]
    assert got.notes.startswith('in "long", the HTML source was long')


def _with_manifest(data, inside):
    return zipped(office.parts_of(data) | {"META-INF/manifest.xml": f"<m>{inside}</m>"})


def _with_entity(data, part, root):
    return edited(data, part, root, f'<!DOCTYPE x [<!ENTITY e SYSTEM "secret.txt">]>{root}')


DRM = '<e><EncryptionMethod Algorithm="http://www.w3.org/2001/04/xmlenc#aes128-cbc"/></e>'


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: (office.DATA / "locked.xlsx").read_bytes(), "password-protected"),
        (lambda: _with_manifest(office.odt(), "<encryption-data/>"), "password-protected"),
        (lambda: office.epub("", extra={"META-INF/encryption.xml": DRM}), "DRM"),
        (lambda: office.accounts()[:-200], "cut off"),
        (lambda: (office.DATA / "accounts.xls").read_bytes()[:2000], "cut off"),
        (lambda: rb"{\rtf1 The start of", "cut off"),
        (lambda: edited(office.accounts(), SHEET, "</sheetData>", ""), "damaged"),
        (lambda: edited(word("A"), BODY, "<w:body>", "<w:body>" + " " * 2**24), "absurdly"),
        (lambda: office.ods(repeats=10**9), "max_text_bytes"),
        (lambda: office.ods(repeats=400_000), "absurdly"),
        (lambda: _with_entity(word("A"), BODY, "<w:document"), "declares entities"),
        (lambda: _with_entity(office.accounts(), SHEET, "<worksheet"), "declares entities"),
        (lambda: zipped({"notes.txt": "A"}), "Unpack it"),
        (lambda: zipped({"Index/Document.iwa": "A"}), "Export it as PDF"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(read, make, cause):
    with pytest.raises((MediaError, MediaLimitError), match=cause):
        read(make())


def test_a_part_that_understates_its_size_is_damaged(read):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in office.parts_of(word("A")).items():
            archive.writestr(name, data + b" " * 2**24 * (name == BODY))
        archive.getinfo(BODY).file_size = 5000
    with pytest.raises(MediaError, match="damaged"):
        read(out.getvalue())


def test_a_large_sheet_of_identical_rows_is_not_a_bomb(tmp_path):
    row = f"<table:table-row>{'<table:table-cell><text:p>1</text:p></table:table-cell>' * 5}"
    rows = f"{row}</table:table-row>" * 100_000 + "<table:table-row>"
    (tmp_path / "in").write_bytes(edited(office.ods(), "content.xml", "<table:table-row>", rows))
    assert probe(hash_file(tmp_path / "in"), None, True, 10**8).kind == "document"


@pytest.mark.parametrize(
    ("make", "usual", "variant"),
    [
        (office.contract, "wordprocessingml.document.main", "ms-word.template.main"),
        (office.deck, "presentationml.presentation.main", "presentationml.slideshow.main"),
        (office.accounts, "spreadsheetml.sheet.main", "spreadsheetml.template.main"),
    ],
)
def test_a_template_or_a_show_reads_like_its_format(read, make, usual, variant):
    data = make()
    assert read(edited(data, "[Content_Types].xml", usual, variant)).text == read(data).text
