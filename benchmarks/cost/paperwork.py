"""Long documents and recordings, and a scripted model on a small context that reads them."""

import io
import itertools
import random
import re
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import docx
import pptx
import xlsxwriter
from PIL import Image, ImageDraw

from benchmarks.cost.backend import WORD
from tests.support import documents, voices
from tests.support.office import saved
from tests.support.speech import is_transcription
from tests.support.stand_in import StandIn

CONTEXT = 8192
PAGE_LINES, SLIDE_LINES, SHEET_ROWS, NOTE_LINES = 40, 10, 50, 8
MARK = re.compile(r"mark(\d+)")
_LINE_WORDS, _WORDS_A_SECOND = 10, 2.5
_VOCABULARY = re.findall(r"[a-z]+", " ".join(voices.SENTENCES).lower())


def lines(count: int, mark: int | None = None) -> list[str]:
    """Return lines of prose. A mark takes the place of the last word."""
    choose = random.Random(mark).choices
    words = [choose(_VOCABULARY, k=_LINE_WORDS) for _ in range(count)]
    if mark is not None:
        words[-1][-1] = f"mark{mark}"
    return [" ".join(line).capitalize() + "." for line in words]


class ScriptedReader(StandIn):
    """Writes as much as a model would, and records which marks it wrote and was shown."""

    def __init__(self) -> None:
        super().__init__(max_model_len=CONTEXT, limits={"image": 8, "video": 1, "audio": 1})
        self.requests = deque(maxlen=1)  # or it would hold hours of sound
        self.reset()

    def reset(self) -> None:
        self.calls: Counter[str] = Counter()
        self.written = 0  # marks, one in each scanned page and each piece of sound
        self.shown: set[int] = set()

    async def _reply(self, request: Any, body: dict[str, Any], prompt_tokens: int) -> Any:
        content = body["messages"][-1]["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        text = "".join(part.get("text", "") for part in parts)
        self.shown.update(map(int, MARK.findall(text)))
        if is_transcription(body):
            words = _WORDS_A_SECOND * len(self.seen[0].samples) / voices.RATE
            step, reply = "piece", self._marked(max(1, round(words / _LINE_WORDS)))
        elif "Write out all the text on this page" in text:
            step, reply = "page", self._marked(PAGE_LINES)
        elif "not answer yet" in text:
            step, reply = "part or merge", lines(NOTE_LINES)
        else:
            step, reply = "answer", [WORD] * 16
        self.calls[step] += 1
        scripted = body | {"vllm_xargs": {"reply": "\n".join(reply)}}
        return await super()._reply(request, scripted, prompt_tokens)

    def _marked(self, count: int) -> list[str]:
        self.written += 1
        return lines(count, self.written - 1)


def text_pdf(pages: int) -> bytes:
    texts = ("\n".join(lines(PAGE_LINES, page)) for page in range(pages))
    return documents.pdf(*texts, pictures=False)


def scanned_pdf(pages: int) -> bytes:
    """Each page is a JPEG of its own, of A4 at 150 dpi."""
    paper = Image.new("L", (1240, 1754), 245)
    ImageDraw.Draw(paper).multiline_text((100, 150), "\n".join(lines(PAGE_LINES)), font_size=30)
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", _stream(b"595 0 0 842 0 0 cm /I Do")]
    kids = []
    for number in range(pages):
        page, jpeg = paper.copy(), io.BytesIO()
        ImageDraw.Draw(page).text((100, 60), f"Page {number + 1} of {pages}", font_size=30)
        page.save(jpeg, "JPEG", quality=50)
        keys = b"/Subtype/Image/Width 1240/Height 1754/BitsPerComponent 8/ColorSpace/DeviceGray"
        objects.append(_stream(jpeg.getvalue(), keys + b"/Filter/DCTDecode"))
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 3 0 R"
            b"/Resources<</XObject<</I %d 0 R>>>>>>" % len(objects)
        )
        kids.append(b"%d 0 R" % len(objects))
    objects[1] = b"<</Type/Pages/Count %d/Kids[%s]>>" % (pages, b" ".join(kids))
    return documents.write(objects)


def _stream(data: bytes, keys: bytes = b"") -> bytes:
    return b"<<%s/Length %d>>stream\n%s\nendstream" % (keys, len(data), data)


def report(pages: int) -> bytes:
    """A docx with a heading, paragraphs and a small table on each page."""
    document = docx.Document()
    for page in range(pages):
        document.add_heading(f"Section {page + 1}")
        text = iter(lines(PAGE_LINES, page))
        for row in document.add_table(2, 2).rows:
            for cell in row.cells:
                cell.text = next(text)
        while paragraph := " ".join(itertools.islice(text, 6)):
            document.add_paragraph(paragraph)
        document.add_page_break()
    return saved(document)


def deck(slides: int) -> bytes:
    """A pptx with a title, bullets and speaker notes on each slide."""
    show = pptx.Presentation()
    for number in range(slides):
        slide, text = show.slides.add_slide(show.slide_layouts[1]), lines(2 * SLIDE_LINES, number)
        slide.shapes.title.text = f"Topic {number + 1}"
        slide.placeholders[1].text = "\n".join(text[:SLIDE_LINES])
        slide.notes_slide.notes_text_frame.text = " ".join(text[SLIDE_LINES:])
    return saved(show)


def ledger(pages: int) -> bytes:
    """An xlsx of one sheet, with as many rows as print on these pages."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True}) as book:
        sheet, date = book.add_worksheet("Ledger"), book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write_row(0, 0, ["Date", "Code", "Amount", "Entry"])
        entries = (line for page in range(pages) for line in lines(SHEET_ROWS, page))
        for row, entry in enumerate(entries, 1):
            sheet.write_number(row, 0, 45_000 + row // 20, date)
            sheet.write_row(row, 1, [f"{row % 1000:03}", row * 37 % 9973 / 4, entry])
    return out.getvalue()


# By the name in the figures: the file's suffix, and its writer.
DOCUMENTS: dict[str, tuple[str, Callable[[int], bytes]]] = {
    "a text PDF": ("pdf", text_pdf),
    "a scanned PDF": ("pdf", scanned_pdf),
    "a docx": ("docx", report),
    "a pptx": ("pptx", deck),
    "an xlsx": ("xlsx", ledger),
}


def record_meeting(path: Path, seconds: float) -> None:
    """Write an m4a of at most this length, which repeats the packets of one short meeting."""
    encoded, samples = io.BytesIO(), voices.meeting().samples.astype("f")
    with av.open(encoded, "w", "mp4") as muxer:
        stream = muxer.add_stream("aac", 48_000, layout="mono", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = voices.RATE
        muxer.mux(stream.encode(frame) + stream.encode(None))
    encoded.seek(0)
    with av.open(encoded) as source, av.open(path, "w", "mp4") as muxer:
        stream = muxer.add_stream_from_template(source.streams.audio[0])
        frames = [bytes(packet) for packet in source.demux() if packet.size]
        for number in range(int(seconds * 48_000 / 1024) - 1):
            packet = av.Packet(frames[number % len(frames)])
            packet.stream, packet.time_base = stream, source.streams.audio[0].time_base
            packet.pts = packet.dts = 1024 * number
            muxer.mux(packet)
