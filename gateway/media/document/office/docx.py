"""Convert a Word document. What anydoc would skip is first rewritten as ordinary runs of text."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy

from lxml import etree

from gateway.media.document.office.blocks import BlockWriter, to_document
from gateway.media.document.office.characters import in_font, subscript, superscript, symbol
from gateway.media.document.office.conversion import (
    HIDDEN_TEXT,
    QUOTED_CHARS,
    TRACKED_CHANGES,
    Conversion,
    Converted,
    comment,
    is_page_number,
    one_section,
    quote,
)
from gateway.media.document.office.drawings import Drawings, choose_alternatives, plain_text
from gateway.media.document.office.package import Element, Package, attribute, local_name, remove

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_OFF = ("0", "false", "off")
_FORMATTING = ("{*}rFonts", "{*}vertAlign", "{*}vanish")


def read_docx(package: Package, main: str, conversion: Conversion) -> Converted:
    rewriter = _Rewriter(package, main, conversion)
    parts = [main, *package.related(main, "footnotes"), *package.related(main, "endnotes")]
    roots = {part: rewriter.story(part) for part in parts}
    for body in roots[main].iterfind("{*}body"):
        body[:0] = list(rewriter.margins(body, "Header"))
        body.extend(list(rewriter.margins(body, "Footer")))
        body.extend(_paragraph(comment(*each)) for each in rewriter.comments.values())
    kept = {*package.related(main, "styles"), *package.related(main, "numbering")}
    kept = {name.lower() for name in kept}
    rewritten = package.rewritten(roots, lambda name: name in kept or name.endswith(".rels"))
    document = to_document(rewritten, "docx")
    return one_section(BlockWriter(document, conversion, package).write(document.blocks))


class _Rewriter:
    def __init__(self, package: Package, main: str, conversion: Conversion) -> None:
        self._package = package
        self._main = main
        self._conversion = conversion
        self._drawings = Drawings(package, conversion)
        self.comments = {  # those that are not yet placed: their authors and text, by id
            attribute(each, "id"): (attribute(each, "author"), plain_text(each))
            for part in package.related(main, "comments")
            for each in package.xml(part).iterfind("{*}comment")
        }
        self._styles = {  # the formatting that each style gives a run, by id
            attribute(each.getparent(), "styleId"): list(each.iterchildren(*_FORMATTING))
            for part in package.related(main, "styles")
            for each in package.xml(part).iterfind("{*}style/{*}rPr")
        }

    def story(self, part: str) -> Element:
        """Return the rewritten XML of the body, the footnotes, a header or the like."""
        root = self._package.xml(part)
        choose_alternatives(root)
        # anydoc drops table rows that are inside content controls.
        etree.strip_elements(root, "{*}sdtPr", "{*}sdtEndPr")
        etree.strip_tags(root, "{*}sdt", "{*}sdtContent", "{*}customXml")
        self._accept_changes(root)
        self._apply_formatting(root)
        self._spell_out(root)
        self._place_comments(root)
        self._replace_drawings(part, root)
        return root

    def margins(self, body: Element, label: str) -> Iterator[Element]:
        """Yield the blocks of each distinct header or footer that a section uses, labelled."""
        seen = set()
        references = body.iter(f"{{*}}{label.lower()}Reference")
        for part in dict.fromkeys(self._package.target(self._main, each) for each in references):
            if part not in self._package:
                continue
            root = self.story(part)
            if not is_page_number(words := plain_text(root)) and words not in seen:
                seen.add(words)
                for link in root.iter("{*}hyperlink"):  # its id would mean another in the body
                    url = self._package.target(part, link)
                    link.tag = f"{_W}fldSimple"
                    link.set(f"{_W}instr", f'HYPERLINK "{url}"' if url else "")
                for paragraph in root.iter("{*}p"):
                    if any(text.text for text in paragraph.iterfind(".//{*}r/{*}t")):
                        paragraph.insert(0, _run(f"[{label}] "))
                yield from list(root)

    def _accept_changes(self, root: Element) -> None:
        joined = root.findall(".//{*}pPr/{*}rPr/{*}del/../../..")
        for change in list(root.iter("{*}ins", "{*}del", "{*}moveFrom", "{*}moveTo")):
            self._conversion.note(TRACKED_CHANGES)
            if local_name(change) in ("del", "moveFrom"):
                parent = change.getparent()
                remove(parent.getparent() if local_name(parent) == "trPr" else change)
        for paragraph in joined:  # a deleted item must not keep its number
            if paragraph.find(".//{*}t") is None:
                etree.strip_elements(paragraph, "{*}pPr")

    def _apply_formatting(self, root: Element) -> None:
        """Rewrite the runs whose formatting changes what they say."""
        for style in list(root.iter("{*}rStyle")):
            for inherited in self._styles.get(attribute(style, "val"), ()):
                if style.getparent().find(inherited.tag) is None:
                    style.addnext(copy(inherited))
        for element in root.iter(*_FORMATTING):
            kind, value = local_name(element), attribute(element, "val")
            for text in element.getparent().itersiblings("{*}t"):
                if kind == "rFonts":
                    text.text = in_font(attribute(element, "ascii"), text.text or "")
                elif value == "superscript":
                    text.text = superscript(text.text or "")
                elif value == "subscript":
                    text.text = subscript(text.text or "")
                elif kind == "vanish" and value not in _OFF:
                    self._conversion.note(HIDDEN_TEXT)

    def _spell_out(self, root: Element) -> None:
        """Replace the elements that stand for characters by those characters."""
        tags = ("noBreakHyphen", "sym", "ruby", "checkBox", "ddList", "altChunk")
        for element in list(root.iter(*(f"{{*}}{tag}" for tag in tags))):
            match local_name(element):
                case "noBreakHyphen":
                    element.addnext(_text("-"))
                case "sym":
                    element.addnext(_text(_symbol(element) or self._conversion.omitted("symbol")))
                case "ruby":
                    base = element.iterfind("{*}rubyBase//{*}t")
                    element.addnext(_text("".join(text.text or "" for text in base)))
                case "checkBox" | "ddList":
                    for run in element.iterancestors("{*}r"):
                        run.addprevious(_run(_field_value(element)))
                        break
                case "altChunk":
                    element.addnext(_paragraph(self._conversion.omitted("embedded document")))

    def _place_comments(self, root: Element) -> None:
        """Add each comment to the end of its paragraph, with the words that it is on."""
        quoted, growing = defaultdict[str, str](str), set[str]()
        tags = ("commentRangeStart", "commentRangeEnd", "commentReference", "t", "p")
        for element in list(root.iter(*(f"{{*}}{tag}" for tag in tags))) if self.comments else ():
            kind = local_name(element)
            if kind in ("t", "p"):
                for key in list(growing):
                    quoted[key] += (element.text or "") if kind == "t" else " "
                    if len(quoted[key]) > QUOTED_CHARS:
                        growing.remove(key)
                continue
            key = attribute(element, "id")
            if kind == "commentRangeStart":
                growing.add(key)
                continue
            growing.discard(key)
            paragraph = next(element.iterancestors("{*}p"), None)
            if paragraph is not None and key in self.comments:
                paragraph.append(_run(f"\n{comment(*self.comments.pop(key), quote(quoted[key]))}"))

    def _replace_drawings(self, part: str, root: Element) -> None:
        drawings = list(root.iter("{*}drawing", "{*}pict", "{*}object"))
        for drawing in reversed(drawings):  # one may be inside another's text box
            text = self._drawings.text(part, drawing)
            for element in reversed(list(_run(text))):
                drawing.addnext(element)
            if drawing.find(".//{*}txbxContent") is None:
                remove(drawing)
            else:
                etree.strip_elements(drawing, "{*}blip", "{*}imagedata", "{*}chart", "{*}textpath")
        # A text box would cut its paragraph in two.
        for drawing in drawings:
            if (paragraph := next(drawing.iterancestors("{*}p"), None)) is not None:
                etree.SubElement(paragraph, f"{_W}r").append(drawing)


def _symbol(element: Element) -> str:
    code = int(attribute(element, "char", "0"), 16)
    if code > 0xFF and chr(code).isprintable():  # a symbol font has its codes in a private range
        return chr(code)
    return symbol(attribute(element, "font"), code)


def _field_value(field: Element) -> str:
    """Return what an old form's check box or list shows."""
    state = {local_name(each): attribute(each, "val", "1") for each in field}
    if local_name(field) == "checkBox":
        return "☐" if state.get("checked", state.get("default", "0")) in _OFF else "☒"
    entries = [attribute(each, "val") for each in field.iterfind("{*}listEntry")]
    return "".join(entries[int(state.get("result", state.get("default", 0))) :][:1])


def _text(text: str) -> Element:
    element = etree.Element(f"{_W}t", {"{http://www.w3.org/XML/1998/namespace}space": "preserve"})
    element.text = text
    return element


def _run(text: str) -> Element:
    run = etree.Element(f"{_W}r")
    for at, line in enumerate(text.split("\n")):
        run.extend([etree.Element(f"{_W}br"), _text(line)] if at else [_text(line)])
    return run


def _paragraph(text: str) -> Element:
    paragraph = etree.Element(f"{_W}p")
    paragraph.append(_run(text))
    return paragraph
