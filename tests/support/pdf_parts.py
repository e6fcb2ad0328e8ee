"""PDFs that are built part by part: annotations, attached files, forms and odd fonts."""

import zlib

from tests.support.documents import write
from tests.support.media import image

PROSE = (
    "The harbour was quiet, and the boats came in one after another before the storm.",
    "Nobody on the pier expected that the ferry would leave again within the week.",
    "Fresh supplies of bread, milk and diesel were brought over by helicopter instead.",
)


def string(text):
    return b"<FEFF%s>" % text.encode("utf-16-be").hex().encode()


def lines(*texts, at=(90, 700), font=b"F"):
    shown = b"".join(b"(%s)'" % text.encode() for text in texts)
    return b"BT /%s 9 Tf 12 TL %d %d Td %s ET\n" % (font, *at, shown)


def picture(width=595, height=842):
    """Draws the card with the page's number."""
    return b"q %d 0 0 %d 0 0 cm /I Do Q\n" % (width, height)


def annotation(subtype, keys=b"", **strings):
    keys += b"".join(b"/%s%s" % (key.encode(), string(text)) for key, text in strings.items())
    return b"<</Subtype/%s/Rect[500 670 520 690]/F 4%s>>" % (subtype.encode(), keys)


class Pdf:
    def __init__(self):
        self._objects, self._pages, self._files = [b"", b""], [], []
        self.catalog = b""

    def add(self, body):
        self._objects.append(body)
        return b"%d 0 R" % len(self._objects)

    def stream(self, data, keys=b""):
        return self.add(b"<<%s/Length %d>>stream\n%s\nendstream" % (keys, len(data), data))

    def page(self, content=b"", annotations=(), font=b"null", *, in_form=False):
        """`font` is /G, beside Helvetica as /F. `in_form` draws it in a form, 1,000 times over."""
        keys = b"/Subtype/Image/Width 120/Height 170/BitsPerComponent 8/ColorSpace/DeviceRGB"
        card = self.stream(
            image(120, 170, number=len(self._pages) + 1), keys + b"/Filter/DCTDecode"
        )
        fonts = b"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>/G %s>>" % font
        resources = b"/Resources<<%s/XObject<</I %s>>>>" % (fonts, card)
        if in_form:
            form = b"/Subtype/Form/BBox[0 0 1 1]" + resources
            inner = self.stream(b".001 0 0 .001 0 0 cm " + content, form)
            content, resources = (
                b"1000 0 0 1000 0 0 cm /X Do",
                b"/Resources<</XObject<</X %s>>>>" % inner,
            )
        body = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents %s/Annots[%s]%s>>"
        listed = b" ".join(map(self.add, annotations))
        self._pages.append(self.add(body % (self.stream(content), listed, resources)))
        return self

    def mapped_font(self, mapping):
        """Courier, whose Unicode table gives `mapping(code)` for each ASCII code."""
        pairs = b"".join(
            b"<%02x> <%s>\n" % (code, mapping(code).encode("utf-16-be").hex().encode())
            for code in range(32, 127)
        )
        table = self.stream(b"begincmap 95 beginbfchar\n%sendbfchar endcmap" % pairs)
        return b"<</Type/Font/Subtype/Type1/BaseFont/Courier/ToUnicode %s>>" % table

    def file(self, name, data):
        contents = self.stream(zlib.compress(data), b"/Type/EmbeddedFile/Filter/FlateDecode")
        return self.add(b"<</Type/Filespec/F(file)/UF%s/EF<</F %s>>>>" % (string(name), contents))

    def attach(self, files):
        for name, data in files.items():
            self._files.append(b"(%04d) %s" % (len(self._files), self.file(name, data)))
        return self

    def xfa(self, *, dynamic=True, whole=None, fields=b"", **packets):
        named = (
            b"(%s) %s" % (key.encode(), self.stream(xml.encode())) for key, xml in packets.items()
        )
        xfa = self.stream(whole.encode()) if whole else b"[%s]" % b" ".join(named)
        self.catalog += b"/NeedsRendering true" * dynamic
        self.catalog += b"/AcroForm<</Fields[%s]/XFA %s>>" % (fields, xfa)
        return self

    def __bytes__(self):
        files = b"/Names<</EmbeddedFiles<</Names[%s]>>>>" % b" ".join(self._files)
        self._objects[:2] = (
            b"<</Type/Catalog/Pages 2 0 R%s%s>>" % (self.catalog, files),
            b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(self._pages), b" ".join(self._pages)),
        )
        return write(self._objects)
