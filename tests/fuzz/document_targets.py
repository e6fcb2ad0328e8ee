"""What must hold for any office file, web page or email. An input's bytes choose its pieces."""

import io
import re
from contextlib import ExitStack, suppress
from functools import cache

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.attachments import MailDocument
from gateway.media.document.html import readable_text
from gateway.media.document.office.document import OfficeDocument
from gateway.media.document.office.number_formats import formatter
from tests.support import office

_PIECE = re.compile(rb'(?<==")[^"<>]*(?=")|(?<=>)[^<]+|<[^<>]*/>')
_VALUES = (b"", b"0", b"-1", b"1e999", b"99999999999", b"x", b"nan", b"A0", b"../..", b"\xc2\xb2")
_RTF = (
    *(b"{", b"}", b"{\\*", b"\\par ", b"\\cell ", b"\\deleted ", b"\\plain ", b"\\super ", b"12"),
    *(b"{\\header ", b"{\\footer ", b"{\\*\\annotation ", b"{\\*\\atnauthor ", b"\\bin3 ", b"a "),
    *(b"{\\*\\atrfstart 1}", b"{\\*\\atrfend 1}", b"\\u233?", b"\\'e9", b"\\", b"{\\pict "),
)
_CODE = ("0", "#", "?", ",", ".", "%", ";", '"', "\\", "[", "]", "[h]", "[<5]", "[$€-1]", "_", "*")
_CODE += ("yy", "m", "d", "h", "s", "E+", "/", "General", "@", "-", "(", "x")
_NUMBERS = ("0", "-0", "1", "-1.5", "0.005", "45000.75", "1e21", "1e308", "1e-320", "-1e7", "nan")
_HTML = (
    *("<", ">", "</", "/>", "<!--", "-->", "<![", "]]>", "<!", "<?", "&", "&#", "&#x", ";", "9"),
    *("D800", "²", "a ", "\n", '"', "'", "=", " href=", " alt=", " start=", " value=", " srcdoc="),
    *(" colspan=", " rowspan=", " type=", " checked", "http://", "data:", "-1", "99999999999"),
    *("table", "tr", "td", "th", "caption", "ol", "ul", "li", "pre", "a", "img", "input", "br"),
    *("<table>", "</table>", "<tr>", "<td", "<th>", "<ol", "<li", "<a", "</a>", "<img", "<input"),
    *("<iframe", "<title>", "<script>", "<noscript>", "<svg>", "<pre>", "<h1>", "<s>", "<sup>"),
)
_MAIL = (
    *(b"\n", b"\r\n", b"\n\n", b" ", b";", b'"', b"(", b"<", b",", b"a", b"\xe9", b"\0", b"a@b.c"),
    *(b"\nSubject: ", b"\nTo: ", b"\nDate: ", b"\nContent-Type: ", b"\nContent-ID: <i>", b"="),
    *(b"\nContent-Transfer-Encoding: ", b"\nContent-Disposition: attachment", b"\n--B", b"--"),
    *(b"multipart/mixed; boundary=B", b"multipart/alternative; boundary=B", b"message/rfc822"),
    *(b"multipart/related; boundary=B", b"multipart/signed; boundary=B", b"text/plain", b"=E9"),
    *(b"text/html", b"image/png", b"message/delivery-status", b"; format=flowed", b"; charset="),
    *(b"; filename=", b"; filename*=", b"; name*0*=", b"''%E9", b"utf-7", b"utf-16", b"idna"),
    *(b"unicode_escape", b"hex", b"\\ud800", b"+2AA-", b"base64", b"quoted-printable", b"uuencode"),
    *(b"=?", b"?B?", b"?Q?", b"?=", b"QUJD", b"<img src=cid:i>", b"\nFrom a Mon 00:00\nTo: a\n"),
)


@cache
def _samples():
    makers = office.contract, office.deck, office.accounts, office.odt, office.odp, office.ods
    # Without the parts that are large and say nothing, which would take most of the time.
    unused = re.compile(r"theme|thumbnail|stylesWith|slideLayout|word/styles|printer")
    packages = (office.parts_of(make()) for make in makers)
    return [{n: data for n, data in parts.items() if not unused.search(n)} for parts in packages]


def _chosen(pieces, data):
    return (pieces[byte % len(pieces)] for byte in data)


def _read(data):
    with suppress(MediaError, MediaLimitError), ExitStack() as stack:
        document = OfficeDocument(io.BytesIO(data), 100_000, stack)
        for number in range(1, document.total + 1):
            document.inspect(number, 150).text.encode()


def office_package(data, folder):
    """A package is read or refused, whatever its names and values are."""
    parts = dict(_samples()[sum(data[:1]) % len(_samples())])
    names = [name for name in parts if name.endswith((".xml", ".rels"))]
    for at in range(1, len(data) - 3, 4):
        name, value = names[data[at] % len(names)], _VALUES[data[at + 1] % len(_VALUES)]
        if pieces := list(_PIECE.finditer(parts[name])):
            piece = pieces[int.from_bytes(data[at + 2 : at + 4]) % len(pieces)]
            parts[name] = parts[name][: piece.start()] + value + parts[name][piece.end() :]
    _read(office.zipped(parts))


def rtf(data, folder):
    """Any RTF is read or refused."""
    _read(b"{\\rtf1 " + b"".join(_chosen(_RTF, data)) + b"}" * len(data))


def web_page(data, folder):
    """Any markup is read, and the words before it are kept."""
    text = readable_text("<p>First " + "".join(_chosen(_HTML, data)))
    assert b"First" in text.encode()


def email(data, folder):
    """Any email is read or refused, and its text, notes and file names can be sent as UTF-8."""
    with suppress(MediaError, MediaLimitError):
        mail = MailDocument(b"From: a@b.c" + b"".join(_chosen(_MAIL, data)))
        page = mail.inspect(1, 150)
        "".join([page.text, *page.notes, *(file.name for file in mail.files)]).encode()


def number_format(data, folder):
    """Any format code writes any number, and never hides it."""
    write = formatter("".join(_chosen(_CODE, data)))
    for number in _NUMBERS:
        assert re.search(r"\d|nan", write(number))
