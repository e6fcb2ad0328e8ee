"""Convert OpenDocument text and slides. What anydoc would skip is first rewritten as paragraphs."""

import re
from collections import defaultdict
from collections.abc import Iterator

from lxml import etree

from gateway.media.document.office.blocks import BlockWriter, page_start, split_pages, to_document
from gateway.media.document.office.conversion import (
    EMPTY_SLIDE,
    HIDDEN_SLIDE,
    HIDDEN_TEXT,
    QUOTED_CHARS,
    SPEAKER_NOTES,
    TRACKED_CHANGES,
    Conversion,
    Converted,
    PageText,
    comment,
    is_page_number,
    one_section,
    paragraphs,
    quote,
)
from gateway.media.document.office.odf_content import (
    DRAW,
    OFFICE,
    PARAGRAPHS,
    PRESENTATION,
    STYLE,
    TEXT,
    apply_formatting,
    frame_text,
    plain_text,
    read_comment,
    read_formatting,
)
from gateway.media.document.office.package import Element, Package, attribute, local_name, remove
from gateway.media.document.office.reading_order import ShapeBox, reading_order

CONTENT, STYLES = "content.xml", "styles.xml"
_LENGTH = re.compile(r"(-?\d*\.?\d+)(cm|mm|in|pt|pc|px)")
_HEADING_STYLE = re.compile(r"Title|Heading(?:_20_| )([1-9])")
_POINTS = {"cm": 28.35, "mm": 2.835, "in": 72, "pt": 1, "pc": 12, "px": 0.75}
_SKIPPED_CONTAINERS = ("numbered-paragraph", "table-index", "object-index", "user-index")


def read_odt(package: Package, conversion: Conversion) -> Converted:
    root, styles = package.xml(CONTENT), _styles(package)
    for body in root.iterfind(f"{OFFICE}body/{OFFICE}text"):
        for changes in body.findall(f"{TEXT}tracked-changes"):  # which hold the deleted text
            if len(changes):
                conversion.note(TRACKED_CHANGES)
            remove(changes)
        body[:0] = list(_margins(styles, "Header"))
        body.extend(list(_margins(styles, "Footer")))
        for shape in [child for child in body if child.tag.startswith(DRAW)]:  # on a page
            shape.addprevious(paragraph := _paragraph(""))
            paragraph.append(shape)
        hidden = body.find(f".//{TEXT}section[@{TEXT}display='none']")
        if hidden is not None or styles_with(root, "text-properties", "display", "none"):
            conversion.note(HIDDEN_TEXT)
        _place_comments(body)
        _mark_headings(root)
    _rewrite(root, styles, package, conversion)
    document = to_document(package.rewritten({CONTENT: root}, _is_read), "odt")
    return one_section(BlockWriter(document, conversion, package).write(document.blocks))


def read_odp(package: Package, conversion: Conversion) -> Converted:
    root = package.xml(CONTENT)
    slides = root.findall(f"{OFFICE}body/*/{DRAW}page")
    hidden = styles_with(root, "drawing-page-properties", "visibility", "hidden")
    footers = {attribute(each, "name"): each.text for each in root.iter("{*}footer-decl")}
    endings = []
    for slide in slides:
        footer = footers.get(attribute(slide, "use-footer-name"))
        endings.append([f"[Footer] {footer}" if footer else "", *_take_notes(slide)])
        for group in (slide, *slide.iter(f"{DRAW}g")):
            shapes = [child for child in group if child.tag.startswith(DRAW)]
            group.extend(shapes[at] for at in reading_order(list(map(_box, shapes))))
    _rewrite(root, _styles(package), package, conversion)
    for at, slide in enumerate(slides):
        slide.insert(0, start := _text_box(_paragraph(page_start(at))))
        start.set(f"{PRESENTATION}class", "title")  # anydoc puts titles first
    document = to_document(package.rewritten({CONTENT: root}, _is_read), "odp")
    writer, pages = BlockWriter(document, conversion, package), split_pages(document.blocks)

    def page(index: int) -> PageText:
        mark = HIDDEN_SLIDE * (slides[index].get(f"{DRAW}style-name") in hidden)
        text = writer.write(pages[index]) or EMPTY_SLIDE
        return PageText(paragraphs([mark, text, *endings[index]]))

    return Converted("slide", len(slides), page)


def styles_with(root: Element, properties: str, name: str, *starts: str) -> set[str]:
    """Return the names of the styles in which a property starts with one of these values."""
    return {
        attribute(each.getparent(), "name")
        for each in root.iter(f"{STYLE}{properties}")
        if attribute(each, name).startswith(starts)
    }


def _styles(package: Package) -> Element:
    """Return the part with named styles, headers and footers. It is optional, so may be empty."""
    return package.xml(STYLES) if STYLES in package else etree.Element(f"{OFFICE}document-styles")


def _is_read(name: str) -> bool:
    return name.endswith(".xml") or name == "mimetype"


def _margins(styles: Element, label: str) -> Iterator[Element]:
    """Yield the blocks of each distinct header or footer, labelled."""
    seen = set()
    for margin in styles.iterfind(f"*/{STYLE}master-page/*"):
        shown = (
            local_name(margin).startswith(label.lower()) and attribute(margin, "display") != "false"
        )
        if shown and (words := plain_text(margin)) not in seen:
            seen.add(words)
            for paragraph in list(margin.iter(*PARAGRAPHS)):
                has_frame = paragraph.find(f".//{DRAW}frame") is not None
                if has_frame or not is_page_number(plain_text(paragraph)):
                    paragraph.text = f"[{label}] {paragraph.text or ''}"
                elif paragraph.getparent() is margin:
                    paragraph.clear()
            yield from list(margin)


def _mark_headings(root: Element) -> None:
    """Make headings of the paragraphs that only have a heading's style."""
    styles = root.iter(f"{STYLE}style")
    parents = {attribute(each, "name"): attribute(each, "parent-style-name") for each in styles}
    for paragraph in root.iter(f"{TEXT}p"):
        name = paragraph.get(f"{TEXT}style-name", "")
        if found := _HEADING_STYLE.fullmatch(parents.get(name) or name):
            paragraph.tag = f"{TEXT}h"
            paragraph.set(f"{TEXT}outline-level", found[1] or "1")
            paragraph.set(f"{TEXT}is-list-header", "true")  # it has no number


def _place_comments(body: Element) -> None:
    """Move each comment to the end of its paragraph, with the words that it is on."""
    annotations = list(body.iter(f"{OFFICE}annotation"))
    comments = [read_comment(each) for each in annotations]
    for annotation in annotations:
        del annotation[:]
    quoted = _commented_words(body) if annotations else {}
    for annotation, (author, text) in zip(annotations, comments, strict=True):
        line = comment(author, text, quote(quoted.get(attribute(annotation, "name"), "")))
        if (paragraph := next(annotation.iterancestors(*PARAGRAPHS), None)) is None:
            annotation.addnext(_paragraph(line))
        else:
            paragraph.append(_span(f"\n{line}"))
        remove(annotation)


def _commented_words(body: Element) -> dict[str, str]:
    """Return the words between each comment and the mark of its end, by its name."""
    ended = {attribute(each, "name") for each in body.iter(f"{OFFICE}annotation-end")}
    quoted, growing = defaultdict[str, str](str), set[str]()
    for event, element in etree.iterwalk(body, events=("start", "end")):
        if element.tag == f"{OFFICE}annotation" and attribute(element, "name") in ended:
            growing.add(attribute(element, "name"))
        elif element.tag == f"{OFFICE}annotation-end":
            growing.discard(attribute(element, "name"))
        for name in list(growing):
            quoted[name] += (element.text if event == "start" else element.tail) or ""
            quoted[name] += " " * (element.tag in (*PARAGRAPHS, f"{TEXT}s"))
            if len(quoted[name]) > QUOTED_CHARS:
                growing.remove(name)
    return quoted


def _take_notes(slide: Element) -> Iterator[str]:
    """Remove a slide's speaker notes and comments, and yield their text."""
    for notes in slide.findall(f"{PRESENTATION}notes"):
        frames = (each for each in notes if attribute(each, "class") in ("", "notes"))
        if text := "\n".join(filter(None, map(plain_text, frames))):
            yield f"{SPEAKER_NOTES}\n{text}"
        remove(notes)
    for annotation in list(slide.iter("{*}annotation")):
        yield comment(*read_comment(annotation))
        remove(annotation)


def _rewrite(root: Element, styles: Element, package: Package, conversion: Conversion) -> None:
    """Turn pictures, charts, shapes and form fields into text and text boxes."""
    for source in (*styles.iterfind(f"{OFFICE}styles"), root):
        apply_formatting(root, read_formatting(source))
    etree.strip_elements(root, f"{TEXT}ruby-text", with_tail=False)
    fields = {attribute(each, "id"): each for each in root.iterfind(".//{*}form/*")}
    for control in list(root.iter(f"{DRAW}control")):
        value = _field_text(fields.get(attribute(control, "control")))
        _replace(control, _in_place_of(control, value or conversion.omitted("form control")))
    for container in root.iter(*(f"{TEXT}{name}" for name in _SKIPPED_CONTAINERS)):
        container.tag = f"{TEXT}section"
    for link in root.iter(f"{DRAW}a"):
        link.tag = f"{DRAW}g"
    for shape in list(root.iter(f"{DRAW}*")):
        if (kind := local_name(shape)) == "frame":
            if (text := frame_text(shape, package, conversion)) is not None:
                _replace(shape, _in_place_of(shape, text))
            for preview in shape.findall(f"{DRAW}image"):  # of a table or a formula
                remove(preview)
        elif kind not in ("text-box", "image", "page") and (
            blocks := list(shape.iterchildren(*PARAGRAPHS, f"{TEXT}list"))
        ):
            _replace(shape, _text_box(*blocks))


def _field_text(field: Element) -> str:
    """Return what a form's field shows, or "" if it is of another kind."""
    label = attribute(field, "label")
    match "" if field is None else local_name(field):
        case "checkbox":
            return f"{'☒' if attribute(field, 'current-state') == 'checked' else '☐'} {label}"
        case "radio":
            return f"{'☒' if attribute(field, 'current-selected') == 'true' else '☐'} {label}"
        case "text" | "textarea" | "formatted-text" | "number" | "date" | "time" | "combobox":
            return f"[{attribute(field, 'current-value') or ' '}]"
    return label


def _in_place_of(frame: Element, text: str) -> Element:
    """Return the text in the kind of element that may stand where the frame does."""
    holder = next(frame.iterancestors(*PARAGRAPHS, f"{DRAW}text-box", "{*}table-cell"), None)
    if holder is None:
        return _text_box(_paragraph(text))
    return _span(text) if holder.tag in PARAGRAPHS else _paragraph(text)


def _replace(old: Element, new: Element) -> None:
    if old.getparent() is not None:
        old.addprevious(new)
        remove(old)


def _box(shape: Element) -> ShapeBox | None:
    if local_name(shape) == "g" and (boxes := list(filter(None, map(_box, shape)))):
        left, top = min(box.left for box in boxes), min(box.top for box in boxes)
        right = max(box.left + box.width for box in boxes)
        return ShapeBox(left, top, right - left, max(box.top + box.height for box in boxes) - top)
    lengths = [_LENGTH.fullmatch(attribute(shape, name)) for name in ("x", "y", "width", "height")]
    points = [float(found[1]) * _POINTS[found[2]] for found in lengths if found]
    return ShapeBox(*points) if len(points) == len(lengths) else None


def _span(text: str) -> Element:
    span = etree.Element(f"{TEXT}span")
    span.text, *lines = text.split("\n")
    for line in lines:
        etree.SubElement(span, f"{TEXT}line-break").tail = line
    return span


def _paragraph(text: str) -> Element:
    paragraph = etree.Element(f"{TEXT}p")
    paragraph.append(_span(text))
    return paragraph


def _text_box(*blocks: Element) -> Element:
    frame = etree.Element(f"{DRAW}frame")
    etree.SubElement(frame, f"{DRAW}text-box").extend(blocks)
    return frame
