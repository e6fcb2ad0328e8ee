"""What must hold for any office file. An input's bytes choose damage to a sound one."""

import io
import re
from contextlib import ExitStack, suppress
from functools import cache

from gateway.core.errors import MediaError, MediaLimitError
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


@cache
def _samples():
    makers = office.contract, office.deck, office.accounts, office.odt, office.odp, office.ods
    # Without the parts that are large and say nothing, which would take most of the time.
    unused = re.compile(r"theme|thumbnail|stylesWith|slideLayout|word/styles|printer")
    packages = (office.parts_of(make()) for make in makers)
    return [{n: data for n, data in parts.items() if not unused.search(n)} for parts in packages]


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
    _read(b"{\\rtf1 " + b"".join(_RTF[byte % len(_RTF)] for byte in data) + b"}" * len(data))


def number_format(data, folder):
    """Any format code writes any number, and never hides it."""
    write = formatter("".join(_CODE[byte % len(_CODE)] for byte in data))
    for number in _NUMBERS:
        assert re.search(r"\d|nan", write(number))
