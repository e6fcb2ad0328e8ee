"""Small real documents. A page shows the card with its number, under its text."""

from tests.support.media import card, image, save

SCAN, BLANK = object(), object()  # in place of a page's text


def _stream(data, keys=b""):
    return b"<<%s/Length %d>>stream\n%s\nendstream" % (keys, len(data), data)


def pdf(*pages, field=None, rotate=0, locked=False, pictures=True):
    """`field` is the name and value of a form field on the first page."""
    objects = [b"", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]

    def add(body):
        objects.append(body)
        return b"%d 0 R" % len(objects)

    widget = b""
    if field:
        keys = b"/Subtype/Widget/FT/Tx/F 4/Rect[20 780 300 810]/DA(/F 12 Tf 0 g)/T(%s)/V(%s)"
        widget = add(b"<<%s>>" % keys % tuple(word.encode() for word in field))
    kids = []
    for number, text in enumerate(pages, 1):
        keys = b"/Subtype/Image/Width 120/Height 170/BitsPerComponent 8/ColorSpace/DeviceRGB"
        picture = add(_stream(image(120, 170, number=number), keys + b"/Filter/DCTDecode"))
        drawn = text is SCAN or (pictures and text is not BLANK)
        content = b"q 595 0 0 842 0 0 cm /I Do Q\n" * drawn
        if isinstance(text, str):
            lines = b"".join(b"(%s)'" % line.encode() for line in text.splitlines())
            content += b"BT /F 8 Tf 9 TL 20 830 Td %s ET" % lines
        kids.append(
            add(
                b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Rotate %d/Contents %s/Annots[%s]"
                b"/Resources<</Font<</F 3 0 R>>/XObject<</I %s>>>>>>"
                % (rotate, add(_stream(content)), widget * (number == 1), picture)
            )
        )
    form = b"/AcroForm<</Fields[%s]/NeedAppearances true/DR<</Font<</F 3 0 R>>>>>>" % widget
    objects[0] = b"<</Type/Catalog/Pages 2 0 R%s>>" % (form * bool(field))
    objects[1] = b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(kids), b" ".join(kids))
    lock = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)
    return write(objects, lock * locked)


def write(objects, trailer_keys=b""):
    """A PDF of these objects, the first of which is its catalogue."""
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    trailer = b"trailer<</Root 1 0 R/Size %d%s>>" % (size, trailer_keys)
    return data + b"xref\n0 %d\n%s%s\nstartxref\n%d\n%%%%EOF" % (size, table, trailer, len(data))


def report(pages, lines=1):
    filler = "\nThe harbour was quiet, and the boats came in one after another before the storm."
    return pdf(*(f"Order {4100 + page}{filler * (lines - 1)}" for page in range(1, pages + 1)))


def tiff(pages, size=(420, 594), **options):
    first, *rest = (card(*size, number) for number in range(1, pages + 1))
    return save(first, "TIFF", save_all=True, append_images=rest, **options)
