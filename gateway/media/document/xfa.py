"""Read the words of an XFA form, which are in XML packets and not on the PDF's pages. No I/O."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

_MAX_BYTES = 32 * 2**20
_MAX_DEPTH = 100
_NAME_CHARS = 60
_LABEL_PARTS = 3
_UNTICKED = "0"
_PRINTED = ("draw", "caption", "value")  # the template's elements that hold words to show


def form_text(packets: Iterable[bytes], pages: Iterable[str] | None) -> str:
    """Return the form's wording and values. Raises `ValueError` for a packet that is not XML.

    Given the text of a static form's `pages`, return only the values that are not in its fields.
    """
    trees, size = [], 0
    for packet in packets:
        if (size := size + len(packet)) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES} bytes")
        trees.append(_parse(packet))
    if not trees:
        return ""
    values = [entry for tree in trees for entry in _filled_in(tree)]
    if pages is None:
        wording = [line for tree in trees for line in _wording_of(tree)]
    else:
        lines = (line.partition(": ")[2] for page in pages for line in page.splitlines())
        wording, known = [], {_UNTICKED, *(" ".join(line.split()) for line in lines)}
        values = [(name, value) for name, value in values if value not in known]
    sections = {"Form": wording, "Form data": [f"{name}: {value}" for name, value in values]}
    return "\n".join(
        "\n".join([f"[{title}]", *section]) for title, section in sections.items() if section
    )


def _parse(data: bytes) -> Element:
    """Parse one packet, without prefixes on its names.

    A packet may use a prefix that another declares, so namespaces are not resolved.
    """
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        builder.start(_local(name), {_local(key): value for key, value in attributes.items()})

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(_local(name))

    def doctype(*_: object) -> NoReturn:
        raise ValueError("it has a DTD")  # whose entities could expand without bound

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, doctype
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(str(error)) from None
    return builder.close()


def _filled_in(packet: Element) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each field that has been filled in."""
    for datasets in islice(packet.iter("datasets"), 1):
        for data in datasets.findall("data"):
            yield from _values(data, ())


def _wording_of(packet: Element) -> Iterator[str]:
    """Yield the form's own headings, captions and default values, in order."""
    for template in islice(packet.iter("template"), 1):
        yield from filter(None, _wording(template, "", printed=False))


def _values(element: Element, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for child in element:
        inner = (*path, child.tag)[-_LABEL_PARTS:]
        rich_text = child.find("body[p]") is not None
        if len(child) and not rich_text:
            yield from _values(child, inner)
        elif value := _words(child):
            picture = child.get("contentType", "").startswith("image/")
            yield ".".join(inner), "[a picture]" if picture else value


def _wording(element: Element, field: str, *, printed: bool) -> Iterator[str]:
    for child in element:
        if child.tag not in ("text", "exData"):
            name = child.get("name", "")[:_NAME_CHARS] if child.tag == "field" else field
            yield from _wording(child, name, printed=printed or child.tag in _PRINTED)
        elif printed and (words := _words(child)):
            yield f"{words} ({field})" if field else words


def _words(element: Element) -> str:
    return " ".join(" ".join(element.itertext()).split())


def _local(name: str) -> str:
    return name.rpartition(":")[2][:_NAME_CHARS]
