"""Write what OOXML's three formats draw alike as text: pictures, charts and SmartArt."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from lxml import etree

from gateway.core.errors import MediaError
from gateway.media.document.office.conversion import CHARTS_AS_TEXT, Conversion, pipe_table, quote
from gateway.media.document.office.number_formats import formatter
from gateway.media.document.office.package import Element, Package, attribute, local_name, remove

# The newer markup that is read. For any other, a file holds a fallback such as a picture.
_UNDERSTOOD = ("/wordprocessingShape", "/wordprocessingGroup", "/wordprocessingCanvas")
_UNDERSTOOD_IN_DRAWINGS = ("/drawing/2010/main", "/chartex")
_SERIES_VALUES = {"val": "", "yVal": "", "bubbleSize": " (size)"}


def choose_alternatives(root: Element) -> None:
    """Replace each choice between two forms of the same content by one of them."""
    for choices in reversed(list(root.iter("{*}AlternateContent"))):
        chosen = next(filter(_is_understood, choices), None)
        if choices.getparent() is not None:
            for child in list(() if chosen is None else chosen):
                choices.addprevious(child)
            remove(choices)


def _is_understood(choice: Element) -> bool:
    needed = (choice.nsmap.get(prefix, "") for prefix in choice.get("Requires", "").split())
    return all(name.endswith(_UNDERSTOOD + _UNDERSTOOD_IN_DRAWINGS) for name in needed)


def plain_text(element: Element) -> str:
    """Return the words of a shape, title or comment, with a line for each paragraph."""
    lines = (
        "".join(
            (run.text or "") if local_name(run) == "t" else " "
            for run in paragraph.iter("{*}t", "{*}br", "{*}tab")
        )
        for paragraph in (() if element is None else element.iter("{*}p"))
    )
    return "\n".join(line for line in lines if line.strip())


class Drawings:
    """Reads the drawings in a package's parts."""

    def __init__(self, package: Package, conversion: Conversion) -> None:
        self._package = package
        self._conversion = conversion
        self._texts: dict[str, str] = {}  # of charts and diagrams, by part

    def text(self, part: str, drawing: Element) -> str:
        """Return all that a drawing holds but its text boxes. A table has lines of its own."""
        alt = _alt_text(drawing)
        for found in drawing.iter("{*}OLEObject", "{*}oleObj", "{*}control"):
            name = alt or attribute(found, "ProgID") or attribute(found, "progId")
            return self._conversion.omitted("embedded object", name)
        for _ in drawing.iter("{*}videoFile", "{*}audioFile", "{*}wavAudioFile", "{*}media"):
            return self._conversion.omitted("video or sound clip", alt)
        tags = ("{*}blip", "{*}imagedata", "{*}chart", "{*}relIds", "{*}textpath", "{*}contentPart")
        return " ".join(filter(None, (self._one(part, each, alt) for each in drawing.iter(*tags))))

    def _one(self, part: str, element: Element, alt: str) -> str:
        kind = local_name(element)
        if kind == "textpath":  # WordArt, or a watermark
            return attribute(element, "string")
        if kind == "contentPart":
            return self._conversion.omitted("ink drawing", alt)
        names = ("embed", "id", "dm", "link")
        target = next(filter(None, (self._package.target(part, element, n) for n in names)), "")
        if kind in ("chart", "relIds"):
            if target not in self._texts:
                self._texts[target] = ""
                with suppress(MediaError, etree.XMLSyntaxError, ValueError):
                    root = self._package.xml(target)
                    self._texts[target] = _chart(root) if kind == "chart" else _diagram(root)
            noun = "chart" if kind == "chart" else "diagram"
            if text := self._texts[target]:
                return f"\n{self._conversion.noted(CHARTS_AS_TEXT)}{text}\n"
            return self._conversion.omitted(noun, alt)
        own = next(element.iterancestors("{*}pic"), None)
        alt = (own is not None and _alt_text(own)) or alt
        if target in self._package:
            return self._conversion.picture(self._package.reader(target), alt)
        is_picture = target or kind == "blip"  # Word gives shapes an empty `imagedata`
        return self._conversion.omitted("linked or missing picture", alt) if is_picture else ""


def _alt_text(drawing: Element) -> str:
    names = drawing.iter("{*}docPr", "{*}cNvPr", "{*}shape")
    texts = (each.get("descr") or each.get("alt") or each.get("title") for each in names)
    return next(filter(None, texts), "")


def _chart(root: Element) -> str:
    """Return a chart's titles, and the values that the file has saved with it as tables."""
    series = list(root.iter("{*}ser"))
    if not series:
        return ""
    since_1904 = attribute(root.find("{*}date1904"), "val") in ("1", "true")
    kinds = dict.fromkeys(local_name(each.getparent()).removesuffix("Chart") for each in series)
    title = quote(_label(root.find("{*}chart/{*}title")))
    axes = ", ".join(
        filter(None, map(quote, map(_label, root.iterfind(".//{*}plotArea/*/{*}title"))))
    )
    lines = [
        f"[Chart{f' {title}' * bool(title)}: {', '.join(kinds)}{f'; axes {axes}' * bool(axes)}]"
    ]
    # Series with the same categories share a table.
    tables = defaultdict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]](list)
    for number, each in enumerate(series, 1):
        name = _label(each.find("{*}tx")) or f"Series {number}"
        across = next(each.iterchildren("{*}cat", "{*}xVal"), None)
        for values in each.iterchildren(*(f"{{*}}{tag}" for tag in _SERIES_VALUES)):
            if points := _points(values, since_1904):
                column = name + _SERIES_VALUES[local_name(values)], points
                tables[tuple(_points(across, since_1904).items())].append(column)
            else:
                lines.append(f"{name}: the values in {values.findtext('.//{*}f', 'no cells')}")
    for categories, columns in tables.items():
        labels = dict(categories)
        rows = (
            [labels.get(at, str(at + 1)), *(points.get(at, "") for _, points in columns)]
            for at in sorted({at for _, points in columns for at in points} | labels.keys())
        )
        lines.append(pipe_table([["", *(name for name, _ in columns)], *rows]) + "\n")
    return "\n".join(lines).strip()


def _label(element: Element) -> str:
    if element is None:
        return ""
    saved = " ".join(value.text or "" for value in element.iter("{*}v"))
    return plain_text(element) or saved or element.findtext(".//{*}f", "")


def _points(source: Element, since_1904: bool) -> dict[int, str]:
    """Return a series' values or categories by their index. Blank cells have no point."""
    if source is None:
        return {}
    code = source.findtext(".//{*}formatCode")
    points: dict[int, str] = {}
    for point in source.iter("{*}pt"):
        at, text = int(point.get("idx", 0)), point.findtext("{*}v", "")
        if local_name(point.getparent()).startswith("num"):
            with suppress(ValueError):
                text = formatter(code or "", since_1904=since_1904)(text)
        points[at] = f"{text} {points.get(at, '')}".strip()  # categories may have levels
    return points


def _diagram(root: Element) -> str:
    """Return SmartArt's words as a nested list."""
    texts = {point.get("modelId"): plain_text(point) for point in root.iter("{*}pt")}
    children = defaultdict[str, list[str]](list)
    for edge in sorted(root.iter("{*}cxn"), key=lambda edge: int(edge.get("srcOrd", 0))):
        if edge.get("type", "parOf") == "parOf":
            children[edge.get("srcId")].append(edge.get("destId"))

    def lines(point: str, depth: int) -> Iterator[str]:
        if (text := texts.pop(point, None)) is not None:
            yield from [f"{'  ' * depth}- {' '.join(text.split())}"] * bool(text)
            for child in children[point]:
                yield from lines(child, depth + bool(text))

    found = [line for point in list(texts) for line in lines(point, 0)]
    return "\n".join(["[Diagram]", *found]) if found else ""
