"""Office files, written by the libraries that people use."""

import datetime as dt
import io
import zipfile
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from odf import dc, draw, office, opendocument, presentation, style, table, text
from openpyxl.comments import Comment
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches

# `contract` and `accounts` as LibreOffice saves them, and the second encrypted by msoffcrypto-tool.
DATA = Path(__file__).parents[1] / "data" / "office"
W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def png(colour, size=(320, 200), mode="RGB"):
    out = io.BytesIO()
    Image.new(mode, size, colour).save(out, "PNG")
    return out.getvalue()


def saved(document):
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def zipped(parts):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return out.getvalue()


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited(data, part, old, new, added=()):
    """Return a package with some of one part's XML replaced, for what no library writes."""
    parts = parts_of(data)
    assert old.encode() in parts[part]
    parts[part] = parts[part].replace(old.encode(), new.encode(), 1)
    return zipped(parts | dict(added))


def related(data, part, kind, name, xml):
    """Return a package with a new part, which `part` refers to."""
    folder, _, base = part.rpartition("/")
    entry = f'<Relationship Id="r{kind}" Type="{RELATIONSHIPS}/{kind}" Target="/{name}"/>'
    end = "</Relationships>"
    return edited(data, f"{folder}/_rels/{base}.rels", end, entry + end, {name: xml})


def mail(**attachments):
    message = EmailMessage()
    message["From"], message["Subject"] = "sales@example.com", "Papers"
    message.set_content("See these.")
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message.as_bytes()


def word(*blocks):
    """Return a docx of paragraphs, pictures (bytes) and blocks of XML."""
    document = docx.Document()
    for block in blocks:
        if isinstance(block, bytes):
            document.add_picture(io.BytesIO(block))
        elif block.startswith("<w:"):
            document.element.body[-1].addprevious(parse_xml(block.replace(">", f" {W}>", 1)))
        else:
            document.add_paragraph(block)
    return saved(document)


def contract():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Harbour Ltd"
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    document.add_heading("Terms", 1)
    paragraph = document.add_paragraph("Agent 007 pays 5*3 [net] to a_b_c <soon> within ")
    document.add_comment(paragraph.add_run("thirty days"), "Too long?", author="Legal")
    paragraph.add_run(" of 10")
    paragraph.add_run("3").font.superscript = True
    for item in ("Sign", "Pay"):
        document.add_paragraph(item, "List Number")
    grid = document.add_table(3, 3)
    rows = ("Region", "Item", "Cost"), ("North", "a|b", "1"), ("", "two\nlines", "2")
    for row, values in zip(grid.rows, rows, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    grid.cell(1, 0).merge(grid.cell(2, 0))
    document.add_picture(io.BytesIO(png("red")))._inline.docPr.set("descr", "The site")
    document.add_paragraph("The end.")
    return saved(document)


def deck():
    """Five slides: with notes, empty, hidden, with shapes out of order, and with a chart."""
    slides = (show := pptx.Presentation()).slides
    first = slides.add_slide(show.slide_layouts[1])
    first.shapes.title.text, first.placeholders[1].text = "Plan", "Hire\nShip"
    first.notes_slide.notes_text_frame.text = "Speak slowly."
    _, hidden, boxes, last = (slides.add_slide(show.slide_layouts[6]) for _ in range(4))
    hidden.element.set("show", "0")
    hidden.shapes.add_textbox(0, 0, Inches(2), Inches(1)).text = "Backup"
    boxes.shapes.add_textbox(0, Inches(5), Inches(2), Inches(1)).text = "Bottom"
    group = boxes.shapes.add_group_shape()
    group.shapes.add_textbox(Inches(4), 0, Inches(2), Inches(1)).text = "Right"
    group.shapes.add_textbox(0, 0, Inches(2), Inches(1)).text = "Left"
    data = CategoryChartData()
    data.categories = "Q1", "Q2", "Q3"
    data.add_series("Sales", (10, None, 30.5))
    last.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, Inches(4), Inches(3), data)
    last.shapes.add_picture(io.BytesIO(png("blue")), 0, Inches(4))
    return saved(show)


def picture_deck(*slides):
    """Return a pptx with these lists of pictures, one list to a slide."""
    show = pptx.Presentation()
    for pictures in slides:
        slide = show.slides.add_slide(show.slide_layouts[6])
        for picture in pictures:
            slide.shapes.add_picture(io.BytesIO(picture), 0, 0)
    return saved(show)


def accounts(*, since_1904=False):
    book = openpyxl.Workbook()
    if since_1904:
        book.epoch = dt.datetime(1904, 1, 1)
    sheet = book.active
    sheet.title = "Costs"
    sheet.append(["Costs for March"])
    sheet.append([])
    sheet.append(["Code", "Due", "Share", "Amount"])
    sheet.append(["007", dt.date(2024, 3, 1), 0.125, 1234.5])
    sheet.append([])
    sheet.append([7, dt.datetime(2024, 3, 2, 13, 30), 0.1 + 0.2, "=D4*2"])
    for address, code in {"C4": "0.0%", "D4": '"$"#,##0.00', "A6": "000"}.items():
        sheet[address].number_format = code
    sheet["D4"].comment = Comment("Check this", "Audit")
    book.create_sheet("Blank")
    secret = book.create_sheet("Rates")
    secret.append(["Rate", 4111111111111111])
    secret.sheet_state = "hidden"
    return saved(book)


def workbook(fill, **options):
    """Return an xlsx of one sheet, which `fill(book, sheet)` writes with XlsxWriter."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True, **options}) as book:
        fill(book, book.add_worksheet("Data"))
    return out.getvalue()


def _annotation(author, words, **keys):
    annotation = office.Annotation(**keys)
    annotation.addElement(dc.Creator(text=author))
    annotation.addElement(text.P(text=words))
    return annotation


def _holding(parent, *children):
    for child in children:
        parent.addElement(child)
    return parent


def odt():
    document = opendocument.OpenDocumentText()
    document.automaticstyles.addElement(style.PageLayout(name="Layout"))
    master = style.MasterPage(name="Standard", pagelayoutname="Layout")
    master.addElement(_holding(style.Header(), text.P(text="Harbour Ltd")))
    document.masterstyles.addElement(master)
    paragraph = _holding(text.P(text="Pay within "), _annotation("Legal", "Too long?", name="a"))
    paragraph.addText("thirty days")
    paragraph.addElement(office.AnnotationEnd(name="a"))
    paragraph.addText(" of 007.")
    image = draw.Image(href=document.addPictureFromString(png("red"), "image/png"))
    picture = _holding(text.P(), _holding(draw.Frame(), image))
    _holding(document.text, text.P(stylename="Heading 1", text="Terms"), paragraph, picture)
    return saved(document)


def odp():
    document = opendocument.OpenDocumentPresentation()

    def box(words, top):
        frame = draw.Frame(x="1cm", y=top, width="9cm", height="1cm")
        return _holding(frame, _holding(draw.TextBox(), text.P(text=words)))

    notes = _holding(presentation.Notes(), box("Speak slowly.", "1cm"))
    for shapes in ([box("Bottom", "9cm"), box("Top", "1cm"), notes], [], [box("Last", "1cm")]):
        document.presentation.addElement(_holding(draw.Page(masterpagename="Master"), *shapes))
    return saved(document)


def ods(repeats=1):
    """A sheet that ends in a million empty rows, and a hidden one."""
    document = opendocument.OpenDocumentSpreadsheet()
    hidden = style.Style(name="Hidden", family="table")
    document.automaticstyles.addElement(_holding(hidden, style.TableProperties(display="false")))

    def cell(words):
        return _holding(table.TableCell(valuetype="string"), text.P(text=words))

    rows = (
        _holding(table.TableRow(), *map(cell, ("Code", "Due", "Share"))),
        _holding(
            table.TableRow(numberrowsrepeated=repeats),
            _holding(cell("007"), _annotation("Audit", "Check this")),
            table.TableCell(valuetype="date", datevalue="2024-03-01"),
            table.TableCell(valuetype="percentage", value=0.125),
        ),
        _holding(
            table.TableRow(numberrowsrepeated=1_000_000),
            table.TableCell(numbercolumnsrepeated=16_384),
        ),
    )
    document.spreadsheet.addElement(_holding(table.Table(name="Costs"), *rows))
    rates = _holding(table.TableRow(), cell("Rate"), table.TableCell(formula="of:=SUM([.A2:.A3])"))
    document.spreadsheet.addElement(_holding(table.Table(name="Rates", stylename=hidden), rates))
    return saved(document)


def epub(*chapters, extra=()):
    names = [f"c{number}" for number in range(len(chapters))]
    items = "".join(f'<item id="{name}" href="{name}.xhtml"/>' for name in names)
    spine = "".join(f'<itemref idref="{name}"/>' for name in names)
    page = '<html xmlns="http://www.w3.org/1999/xhtml"><body>{}</body></html>'
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfile full-path="a/book.opf"/></container>',
            "a/book.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
            **{f"a/c{at}.xhtml": page.format(body) for at, body in enumerate(chapters)},
            **dict(extra),
        }
    )
