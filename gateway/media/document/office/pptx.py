"""Convert a PowerPoint file. What anydoc would skip is first rewritten as ordinary text boxes."""

from collections.abc import Iterator
from functools import cached_property

from lxml import etree

from gateway.media.document.office.blocks import BlockWriter, page_start, split_pages, to_document
from gateway.media.document.office.characters import in_font, subscript, superscript
from gateway.media.document.office.conversion import (
    EMPTY_SLIDE,
    HIDDEN_SLIDE,
    SPEAKER_NOTES,
    Conversion,
    Converted,
    PageText,
    comment,
    is_page_number,
    paragraphs,
    quote,
)
from gateway.media.document.office.drawings import Drawings, choose_alternatives, plain_text
from gateway.media.document.office.package import Element, Package, attribute, local_name, remove
from gateway.media.document.office.reading_order import ShapeBox, reading_order

_P = "{http://schemas.openxmlformats.org/presentationml/2006/main}"
_A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_FOOTERS = ("ftr", "dt", "sldNum")
_SHAPES = ("{*}sp", "{*}cxnSp", "{*}grpSp", "{*}pic", "{*}graphicFrame", "{*}contentPart")


def read_pptx(package: Package, main: str, conversion: Conversion) -> Converted:
    slides = [package.target(main, each) for each in package.xml(main).iterfind("*/{*}sldId")]
    if not slides:
        return Converted("slide", 0, lambda _: PageText(""))
    deck = _Deck(package, main, conversion)
    indexes = {part: at for at, part in enumerate(slides)}
    roots = {part: deck.rewrite(part, at) for part, at in indexes.items()}
    copy = package.rewritten(roots, lambda name: name.endswith((".xml", ".rels")))
    document = to_document(copy, "pptx")
    writer, pages = BlockWriter(document, conversion, package), split_pages(document.blocks)

    def page(index: int) -> PageText:
        part = slides[index]
        blocks, notes = pages[indexes[part]], ""
        if blocks and blocks[-1].kind == "block_quote":  # which is how anydoc gives the notes
            blocks, notes = blocks[:-1], writer.write(blocks[-1].blocks or ())
        texts = (
            HIDDEN_SLIDE * (roots[part].get("show") in ("0", "false")),
            writer.write(blocks) or EMPTY_SLIDE,
            notes and f"{SPEAKER_NOTES}\n{notes}",
            "\n".join(deck.comments(part, roots[part])),
        )
        return PageText(paragraphs(texts))

    return Converted("slide", len(slides), page)


class _Deck:
    def __init__(self, package: Package, main: str, conversion: Conversion) -> None:
        self._package = package
        self._main = main
        self._drawings = Drawings(package, conversion)
        self._layouts: dict[str, dict[str, ShapeBox]] = {}

    def rewrite(self, part: str, index: int) -> Element:
        """Return a slide's XML with its start marked, its shapes in order, and drawings as text."""
        root = self._package.xml(part)
        choose_alternatives(root)
        inherited = self._inherited_boxes(part)
        for group in list(root.iter("{*}spTree", "{*}grpSp")):
            shapes = list(group.iterchildren(*_SHAPES))
            order = reading_order([_box(shape, inherited) for shape in shapes])
            group.extend(sorted((shapes[at] for at in order), key=_rank))
        for shape in list(root.iter(*_SHAPES)):
            if local_name(shape) != "grpSp":
                self._rewrite_shape(part, shape)
        for text in root.iterfind(".//{*}r/{*}rPr/../{*}t"):
            text.text = _formatted(text.text or "", text.getparent().find("{*}rPr"))
        backgrounds = [self._drawings.text(part, each) for each in root.iterfind("{*}cSld/{*}bg")]
        for tree in root.iterfind("{*}cSld/{*}spTree"):
            tree.insert(0, _text_box(page_start(index)))
            tree.extend(_text_box(f"[Background] {text}") for text in backgrounds if text)
        return root

    def comments(self, part: str, slide: Element) -> Iterator[str]:
        for root in map(self._package.xml, self._package.related(part, "comments")):
            shapes = {
                attribute(each.find("*/{*}cNvPr"), "id"): each for each in slide.iter("{*}sp")
            }
            for each in root.iter("{*}cm", "{*}reply"):
                text = each.findtext("{*}text") or plain_text(each.find("{*}txBody"))
                shape = shapes.get(attribute(each.find("*/{*}spMk"), "id", "none"))
                author, reply = (
                    self._authors.get(each.get("authorId"), ""),
                    local_name(each) != "cm",
                )
                yield comment(author, text, quote(plain_text(shape)), reply=reply)

    @cached_property
    def _authors(self) -> dict[str, str]:
        kinds = ("commentAuthors", "authors")  # before and since 2018
        parts = (part for kind in kinds for part in self._package.related(self._main, kind))
        return {
            each.get("id"): each.get("name", "") for p in parts for each in self._package.xml(p)
        }

    def _rewrite_shape(self, part: str, shape: Element) -> None:
        if text := self._drawings.text(part, shape):
            shape.addnext(_text_box(text))
        # A date or a number that the program fills in is a field, and not a run.
        is_typed = _placeholder_type(shape) in _FOOTERS and shape.find(".//{*}r") is not None
        if is_typed and not is_page_number(words := plain_text(shape).replace("\u2039#\u203a", "")):
            shape.addnext(_text_box(f"[Footer] {words}"))
        if local_name(shape) in ("pic", "graphicFrame") and shape.find(".//{*}tbl") is None:
            remove(shape)

    def _inherited_boxes(self, part: str) -> dict[str, ShapeBox]:
        """Return the places that a slide's layout and master give placeholders."""
        layout = "".join(self._package.related(part, "slideLayout")[:1])
        if layout and layout not in self._layouts:
            boxes = self._layouts[layout] = {}
            for name in (*self._package.related(layout, "slideMaster")[:1], layout):
                for shape in self._package.xml(name).iter("{*}sp"):
                    if box := _box(shape, boxes):
                        boxes.update(dict.fromkeys(_placeholder_keys(shape), box))
        return self._layouts.get(layout, {})


def _formatted(text: str, style: Element) -> str:
    """Return a run's text as its font and its height show it."""
    # The font for symbols applies only to their private range, and stays on what is typed next.
    font = style.find("{*}sym" if "\uf000" <= text < "\uf100" else "{*}latin")
    text = in_font(attribute(font, "typeface"), text)
    if (baseline := style.get("baseline", "0")).startswith("0"):
        return text
    return subscript(text) if baseline.startswith("-") else superscript(text)


def _placeholder_type(shape: Element) -> str:
    return attribute(shape.find("*/{*}nvPr/{*}ph"), "type")


def _placeholder_keys(shape: Element) -> list[str]:
    """Return the placeholder's index and type, by which it inherits, or nothing if it is none."""
    found = shape.find("*/{*}nvPr/{*}ph")
    return [] if found is None else [found.get("idx", "0"), found.get("type", "body")]


def _rank(shape: Element) -> int:
    return -1 if (kind := _placeholder_type(shape)) in ("title", "ctrTitle") else kind in _FOOTERS


def _box(shape: Element, inherited: dict[str, ShapeBox]) -> ShapeBox | None:
    for frame in (*shape.iterfind("{*}xfrm"), *shape.iterfind("*/{*}xfrm")):
        offset, size = frame.find("{*}off"), frame.find("{*}ext")
        values = (
            attribute(offset, "x"),
            attribute(offset, "y"),
            *(attribute(size, n) for n in ("cx", "cy")),
        )
        if all(value.removeprefix("-").isdecimal() for value in values):
            return ShapeBox(*map(float, values))
    return next((inherited[key] for key in _placeholder_keys(shape) if key in inherited), None)


def _text_box(text: str) -> Element:
    shape = etree.Element(f"{_P}sp")
    paragraph = etree.SubElement(etree.SubElement(shape, f"{_P}txBody"), f"{_A}p")
    etree.SubElement(etree.SubElement(paragraph, f"{_A}pPr"), f"{_A}buNone")
    for at, line in enumerate(text.split("\n")):
        if at:
            etree.SubElement(paragraph, f"{_A}br")
        etree.SubElement(etree.SubElement(paragraph, f"{_A}r"), f"{_A}t").text = line
    return shape
