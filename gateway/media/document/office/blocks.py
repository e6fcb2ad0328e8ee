"""Convert a document with anydoc, and write its blocks as text.

anydoc's own Markdown escapes what the author typed, and has no place for a picture's bytes. Only
`to_document` is called, which is native code with no access to the network.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import anydoc

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.office.characters import struck_out
from gateway.media.document.office.conversion import (
    Conversion,
    below_merged,
    link,
    paragraphs,
    pipe_table,
)
from gateway.media.document.office.package import DAMAGED, ENCRYPTED, Package

_PAGE_START = re.compile("\ufdd2([0-9]{1,9})")
_ROMAN = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        strict=True,
    )
)


def page_start(index: int) -> str:
    """Return the text of a paragraph at which `split_pages` starts this page."""
    return f"\ufdd2{index}"


def to_document(data: bytes, kind: anydoc.Format) -> anydoc.Document:
    try:
        return anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise MediaError(ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise MediaLimitError(
            f"It is too large or too deeply nested to convert ({error.limit}). Send a part of it."
        ) from None
    except anydoc.ConvertError as error:
        too_old = "It is from Word 95 or earlier, which is not read. Save it as .docx."
        raise MediaError(too_old if "FIB magic" in str(error) else DAMAGED) from None


def split_pages(blocks: Sequence[anydoc.Block]) -> dict[int, list[anydoc.Block]]:
    """Return the blocks that follow each `page_start`, by its index."""
    pages: dict[int, list[anydoc.Block]] = {}
    page: list[anydoc.Block] = []
    for block in blocks:
        if start := _PAGE_START.fullmatch("".join(each.text or "" for each in block.content or ())):
            page = pages[int(start[1])] = []
        elif not _is_link_target(block):
            page.append(block)
    return pages


def _is_link_target(block: anydoc.Block) -> bool:
    """Whether the block is only an anchor, which anydoc puts before a slide that is linked to."""
    return block.kind == "paragraph" and all(each.kind == "anchor" for each in block.content or ())


class BlockWriter:
    """Writes blocks with Markdown's headings, lists and tables, and escapes nothing but cells."""

    def __init__(
        self, document: anydoc.Document, conversion: Conversion, package: Package | None = None
    ) -> None:
        self._conversion = conversion
        self._footnotes = {note.id: note for note in document.notes}
        self._numbers: dict[str, int] = {}
        self._in_table = False
        self._placed: set[int] = set()
        self._pending: list[str] = []  # footnotes that are cited, and not yet written
        self._assets: list[tuple[str, Callable[[], bytes]]] = [
            (
                asset.media_type,
                package.reader(asset.origin_part) if package else partial(bytes, asset.data),
            )
            for asset in document.assets
        ]

    def write(self, blocks: Sequence[anydoc.Block]) -> str:
        """Return the blocks' text. A footnote follows the block that cites it."""
        texts = []
        for block in blocks:
            texts.append(self._block(block))
            for key in self._pending:  # it grows if one footnote cites another
                texts.append(
                    f"[^{self._numbers[key]}]: {self._blocks(self._footnotes[key].blocks)}"
                )
            self._pending.clear()
        return paragraphs(texts)

    def unplaced_pictures(self) -> str:
        """Return the pictures that no block has shown. The old formats do not say where some go."""
        unplaced = (each for at, each in enumerate(self._assets) if at not in self._placed)
        return " ".join(self._conversion.picture(read) for _, read in unplaced)

    def _blocks(self, blocks: Sequence[anydoc.Block]) -> str:
        return "\n".join(filter(None, map(self._block, blocks)))

    def _block(self, block: anydoc.Block) -> str:
        match block.kind:
            case "heading":
                line, _, rest = self._inlines(block.content or ()).strip().partition("\n")
                return f"{'#' * min(6, block.level or 1)} {line}\n{rest}".strip() if line else ""
            case "paragraph":
                return self._inlines(block.content or ()).strip()
            case "list" if block.list:
                return "\n".join(self._items(block.list))
            case "table" if block.table:
                return self._table(block.table)
            case "block_quote":
                return "\n".join(f"> {x}" for x in self._blocks(block.blocks or ()).splitlines())
            case "code_block":
                return f"```{block.lang or ''}\n{block.text}\n```"
            case "math":
                return f"$${block.text}$$"
        return "---"

    def _items(self, items: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(items.items, items.start):
            label = item.marker_label or _label(items.marker, number)
            if item.blocks and item.blocks[0].kind == "list":  # it only holds a deeper level
                label = " " * len(label)
            if text := self._blocks(item.blocks):
                # A table's rows must start their lines.
                yield f"{label} " + re.sub(r"\n(?!\|)", "\n" + " " * (len(label) + 1), text)

    def _table(self, table: anydoc.Table) -> str:
        cells = [slot.cell for slots in table.grid for slot in slots if slot.cell]
        if table.kind == "layout" or len(cells) == 1:
            return paragraphs(self._blocks(cell.blocks) for cell in cells)
        rows: list[list[str]] = []
        nested, self._in_table = self._in_table, True
        for slots in table.grid:
            rows.append(row := [])
            for column, slot in enumerate(slots):
                if slot.cell:
                    row.append(self._blocks(slot.cell.blocks))
                elif slot.origin_col == column and slot.origin_row is not None:
                    row.append(below_merged(rows[slot.origin_row][column]))
                else:
                    row.append("")
        rows = [row for row in rows if any(row)]
        width = max(map(len, rows), default=0)
        self._in_table = nested
        if nested:
            return "\n".join("; ".join(row) for row in rows)
        return pipe_table(row + [""] * (width - len(row)) for row in rows)

    def _inlines(self, inlines: Sequence[anydoc.Inline]) -> str:
        texts = []
        for (struck, url), run in groupby(inlines, _appearance):
            text = link("".join(map(self._inline, run)), url)
            texts.append(struck_out(text) if struck else text)
        return "".join(texts)

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                return inline.text or ""
            case "link":
                return self._inlines(inline.content or ())
            case "image":
                return self._image(inline)
            case "note_ref" if inline.note_id in self._footnotes:
                if inline.note_id not in self._numbers:
                    self._numbers[inline.note_id] = len(self._numbers) + 1
                    self._pending.append(inline.note_id)
                return f"[^{self._numbers[inline.note_id]}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "[x] " if inline.checked else "[ ] "
        return ""

    def _image(self, image: anydoc.Inline) -> str:
        alt, source = image.alt or "", image.source
        if source is None or source.asset_id is None:
            return self._conversion.omitted("linked or missing picture", alt)
        self._placed.add(source.asset_id)
        media_type, read = self._assets[source.asset_id]
        if "ole-object" in media_type:
            return self._conversion.omitted("embedded object", alt)
        return self._conversion.picture(read, alt)


def _appearance(inline: anydoc.Inline) -> tuple[bool, str]:
    """Return whether the text is struck out, and the address outside the document it links to."""
    style, target = inline.style, inline.target
    return bool(style and style.strike), target.value if target and target.kind != "anchor" else ""


def _label(marker: str, number: int) -> str:
    if marker == "bullet":
        return "-"
    label = str(number)
    if marker.endswith("alpha") and 0 < number < 1000:
        repeats, letter = divmod(number - 1, 26)
        label = chr(ord("a") + letter) * (repeats + 1)
    elif marker.endswith("roman") and 0 < number < 4000:
        label = ""
        for value, letters in _ROMAN:
            repeats, number = divmod(number, value)
            label += letters * repeats
    return f"{label.upper() if marker.startswith('upper') else label}."
