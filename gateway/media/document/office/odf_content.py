"""Write what OpenDocument's three formats hold alike as text: paragraphs, comments and frames."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from lxml import etree

from gateway.core.errors import MediaError
from gateway.media.document.office.characters import (
    SYMBOL_FONTS,
    in_font,
    struck_out,
    subscript,
    superscript,
)
from gateway.media.document.office.conversion import (
    CHARTS_AS_TEXT,
    Conversion,
    link,
    pipe_table,
    quote,
)
from gateway.media.document.office.number_formats import general
from gateway.media.document.office.package import Element, Package, attribute, local_name

OFFICE, TEXT, TABLE, DRAW, STYLE, PRESENTATION = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "text", "table", "drawing", "style", "presentation")
)
PARAGRAPHS = (f"{TEXT}p", f"{TEXT}h")
_MAX_SPACES = 20

Formatting = Mapping[str, list[Callable[[str], str]]]  # what rewrites text, by its style's name


def read_formatting(styles: Element, *, strike: bool = False) -> Formatting:
    """Return the formatting that changes what text says. anydoc marks what is struck out itself."""
    formatting = defaultdict[str, list[Callable[[str], str]]](list)
    for each in styles.iter(f"{STYLE}text-properties"):
        steps = formatting[attribute(each.getparent(), "name")]
        font = attribute(each, "font-name").rstrip("0123456789")  # a second entry is "Symbol1"
        if font.lower() in SYMBOL_FONTS:
            steps.append(partial(in_font, font))
        if (position := attribute(each, "text-position")).startswith(("super", *"123456789")):
            steps.append(superscript)
        elif position.startswith(("sub", "-")):
            steps.append(subscript)
        lines = {attribute(each, f"text-line-through-{name}") for name in ("style", "type")}
        if strike and lines != {""} and "none" not in lines:
            steps.append(struck_out)
    return {name: steps for name, steps in formatting.items() if steps}


def apply_formatting(element: Element, formatting: Formatting) -> None:
    for span in element.iter(f"{TEXT}span") if formatting else ():
        for step in formatting.get(span.get(f"{TEXT}style-name"), ()):
            for holder in (span, *span.iterchildren(f"{TEXT}a")):
                holder.text = step(holder.text or "")
                for child in holder:
                    child.tail = step(child.tail or "")


def paragraph_text(element: Element) -> str:
    """Return the text of a paragraph, without the comments and drawings that are anchored in it."""
    texts = [element.text or ""]
    for child in element:
        kind = local_name(child)
        if kind == "s":
            texts.append(" " * min(int(attribute(child, "c", "1")), _MAX_SPACES))
        elif kind in ("tab", "line-break"):
            texts.append(" " if kind == "tab" else "\n")
        elif kind == "a":
            url = attribute(child, "href")
            texts.append(link(paragraph_text(child), "" if url.startswith("#") else url))
        elif child.tag.startswith(TEXT) and kind != "note":
            texts.append(paragraph_text(child))
        texts.append(child.tail or "")
    return "".join(texts)


def plain_text(element: Element) -> str:
    return "\n".join(filter(None, map(paragraph_text, element.iter(*PARAGRAPHS))))


def read_comment(annotation: Element) -> tuple[str, str]:
    """Return a comment's author and text."""
    return annotation.findtext("{*}creator") or "", plain_text(annotation)


def frame_text(frame: Element, package: Package, conversion: Conversion) -> str | None:
    """Return a frame's picture, chart or object as text; or None for a text box, table or formula.

    A frame's children are forms of the same thing, the best first.
    """
    alt = frame.findtext("{*}desc") or frame.findtext("{*}title") or ""
    kinds = {local_name(child): child for child in frame}
    if kinds.keys() & {"text-box", "table"}:
        return None
    if "plugin" in kinds:
        return conversion.omitted("video or sound clip", alt)
    if "object" in kinds:
        folder = package.resolve("", attribute(kinds["object"], "href"))
        with suppress(MediaError, etree.XMLSyntaxError, ValueError):
            root = package.xml(f"{folder}/content.xml")
            if local_name(root) == "math":
                return None
            for chart in root.iterfind("{*}body/{*}chart/{*}chart"):
                text = "\n".join(_chart_lines(chart))
                return f"\n{conversion.noted(CHARTS_AS_TEXT)}{text}\n"
    if kinds.keys() & {"object", "object-ole", "applet", "floating-frame"}:
        return conversion.omitted("embedded object", alt)
    images = frame.findall(f"{DRAW}image")
    # A drawing in a vector format is followed by a bitmap of it.
    for image in images[-1:]:
        if (name := package.resolve("", attribute(image, "href"))) in package:
            return conversion.picture(package.reader(name), alt)
        if encoded := image.findtext(f"{OFFICE}binary-data"):
            data = base64.b64decode(re.sub(r"[^\w+/]", "", encoded) + "==")
            return conversion.picture(partial(bytes, data), alt)
    return conversion.omitted("linked or missing picture", alt) if images else ""


def _chart_lines(chart: Element) -> Iterator[str]:
    title = quote(" ".join(map(plain_text, chart.iterfind("{*}title"))))
    axes = ", ".join(quote(plain_text(each)) for each in chart.iterfind("*/{*}axis/{*}title"))
    kind = attribute(chart, "class").rpartition(":")[2]
    yield f"[Chart{f' {title}' * bool(title)}: {kind}{f'; axes {axes}' * bool(axes)}]"
    rows = chart.iter(f"{TABLE}table-row")
    yield pipe_table([_chart_value(cell) for cell in row] for row in rows)


def _chart_value(cell: Element) -> str:
    value = cell.get(f"{OFFICE}value")
    if value is None:
        return "\n".join(map(paragraph_text, cell.iterchildren(*PARAGRAPHS)))
    return "" if value == "NaN" else general(value)
