"""Convert an EPUB book. Each file in its reading order is a chapter."""

import re

import anydoc

from gateway.core.errors import MediaError
from gateway.media.document.office.blocks import BlockWriter, to_document
from gateway.media.document.office.characters import superscript
from gateway.media.document.office.conversion import Conversion, Converted, PageText
from gateway.media.document.office.package import Package, attribute

_CONTAINER, _ENCRYPTION = "META-INF/container.xml", "META-INF/encryption.xml"
# Books with no DRM use these to scramble their fonts.
_FONT_METHODS = ("http://www.idpf.org/2008/embedding", "http://ns.adobe.com/pdf/enc#RC")
_TITLE_CHARS = 80
_RAISED = re.compile(rb"(<sup\b[^<>]*>(?:<a\b[^<>]*>)?|<a\b[^<>]*noteref[^<>]*>)([-+\w]+)(?=<)")
_CHECKBOX = re.compile(rb"<input\b(?=[^<>]*checkbox)[^<>]*>")
_BLOCK_EDGE = re.compile(rb"</(?:div|d[td]|figcaption|summary|aside)\s*>|<(?:figcaption|div)\b")


def check_no_drm(package: Package) -> None:
    methods = package.xml(_ENCRYPTION).iter("{*}EncryptionMethod") if _ENCRYPTION in package else ()
    if any(method.get("Algorithm") not in _FONT_METHODS for method in methods):
        raise MediaError("It is encrypted (protected by DRM). Send a copy that has no DRM.")


def read_epub(package: Package, conversion: Conversion) -> Converted:
    index = attribute(package.xml(_CONTAINER).find(".//{*}rootfile"), "full-path")
    root = package.xml(index)
    files = {
        item.get("id"): package.resolve(index, item.get("href", ""))
        for item in root.iter("{*}item")
    }
    listed = (files.get(each.get("idref"), "") for each in root.iter("{*}itemref"))
    chapters = list(dict.fromkeys(listed))
    package.check_text_parts(chapters)
    kept = {name.lower() for name in (*chapters, index, _CONTAINER, "mimetype")}
    texts = {name: _rewrite(package.read(name)) for name in chapters if name in package}
    copy = package.rewritten(texts, lambda name: name in kept or name.endswith(".css"))
    document = to_document(copy, "epub")
    writer, blocks = BlockWriter(document, conversion, package), _split(document, set(chapters))
    media = sum(
        item.get("media-type", "")[:6] in ("audio/", "video/") for item in root.iter("{*}item")
    )
    if media:
        conversion.note(f"its sound and video ({media} file{'s' * (media != 1)}) were left out.")

    def page(at: int) -> PageText:
        if chapters[at] not in blocks:
            return PageText(conversion.omitted("unreadable chapter"))
        heading = next((each for each in blocks[chapters[at]] if each.kind == "heading"), None)
        title = "".join(each.text or " " for each in (heading and heading.content) or ())
        text = writer.write([*blocks.get("", []) * (not at), *blocks[chapters[at]]])
        return PageText(text, " ".join(title.split())[:_TITLE_CHARS])

    return Converted("chapter", len(chapters), page)


def _rewrite(chapter: bytes) -> bytes:
    """Write check boxes and raised text as characters, and end blocks that have no paragraph.

    This is not done on a tree, because many books are not well-formed XML.
    """

    def raised(found: re.Match[bytes]) -> bytes:
        return found[1] + superscript(found[2].decode()).encode("ascii", "xmlcharrefreplace")

    chapter = _CHECKBOX.sub(lambda box: b"[x] " if b"checked" in box[0] else b"[ ] ", chapter)
    return _BLOCK_EDGE.sub(rb"<p/>\g<0>", _RAISED.sub(raised, chapter))


def _split(document: anydoc.Document, chapters: set[str]) -> dict[str, list[anydoc.Block]]:
    """Return the blocks by their file, at whose start anydoc puts an anchor. "" has the title."""
    blocks: dict[str, list[anydoc.Block]] = {"": []}
    current = blocks[""]
    for block in document.blocks:
        anchor = next((inline.anchor for inline in block.content or ()), None)
        if anchor in chapters and anchor not in blocks:
            current = blocks[anchor] = []
        current.append(block)
    return blocks
