"""Read an email, an mbox of several, or a web page saved as MHTML: its text and its attachments."""

import codecs
import json
import mimetypes
import re
from collections.abc import Iterator
from email import errors
from functools import cache
from typing import NamedTuple

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.data_urls import least_left, strip_base64
from gateway.media.document.html import readable_text
from gateway.media.document.mime import (
    MAX_HEADER_CHARS,
    MAX_PARTS,
    MESSAGE_TYPE,
    MimePart,
    decode,
    parse_messages,
)
from gateway.media.sniff import HEAD_BYTES

MAX_BODY_BYTES = 64 * 2**20  # of one file's text and HTML parts, with any base64 in them
_SHOWN = (
    *("From", "Sender", "Reply-To", "To", "Cc", "Bcc", "Newsgroups", "Date", "Subject"),
    *("Resent-From", "Resent-To", "Resent-Date", "Importance", "Snapshot-Content-Location"),
)
_USUAL = {name.lower() for name in _SHOWN} | {"content-type", "content-transfer-encoding"}
_DELIVERY = {
    *("received", "x-received", "received-spf", "return-path", "delivered-to", "dkim-signature"),
    *("arc-seal", "arc-message-signature", "authentication-results", "x-mozilla-status"),
}
_FIELD = re.compile(rb"([!-9;-~]+):(.*\n(?:[ \t].*\n)*)")
_MBOX_LINE = re.compile(rb"From \S.*\n")
_NEXT_MESSAGE = re.compile(rb"\nFrom \S+ .{0,40}\d\d:\d\d.*\n(?=[!-9;-~]+:)")
_GIT_LINE = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")
_DIFF = re.compile(rb"^(?:diff --git |--- .*\n\+\+\+ |Subject: \[PATCH)", re.MULTILINE)
_SIGNATURES = ("/pkcs7-signature", "/x-pkcs7-signature", "/pgp-signature")
_DEVICE_VERSIONS = ("text/x-amp-html", "text/watch-html")  # always beside an ordinary body
_RESOURCE = re.compile(r"css|script|font|[/+]xml$|officetheme|x-mso|octet-stream")
_CUT_OFF = (errors.CloseBoundaryNotFoundDefect, errors.StartBoundaryNotFoundDefect)
_TRUNCATED = "truncated: it ends before its last MIME boundary. Save or download it again."
_HEADERS_END = re.compile(rb"\n\r?\n")
_BAD_BASE64 = (errors.InvalidBase64LengthDefect, errors.InvalidBase64PaddingDefect)
_SAME_WORDS = 0.8  # the share of one version's words that the other has, if they say the same
_NAME_CHARS = 100
_MAX_NOTES = 20


class MailAttachment(NamedTuple):
    name: str
    data: bytes
    inline: bool  # a picture that the body shows


class Mail(NamedTuple):
    text: str
    notes: tuple[str, ...]
    attachments: tuple[MailAttachment, ...]


def is_mail(head: bytes) -> bool:
    """Return True if a file's first bytes are an email's headers, and not only like them."""
    cut, head = len(head) >= HEAD_BYTES, _from_first_header(head)
    if _GIT_LINE.match(head):
        return False
    at = line.end() if (line := _MBOX_LINE.match(head)) else 0
    fields: dict[str, bytes] = {}
    capitals = True
    while field := _FIELD.match(head, at):
        fields.setdefault(field[1].decode().lower(), field[2].strip().lower())
        at, capitals = field.end(), capitals and field[1][:1].isupper()
    ended = head.startswith((b"\n", b"\r\n"), at)
    delivery = fields.keys() & _DELIVERY
    if cut and b"\n" not in head[at:]:  # the headers go on, so From may be yet to come
        if len(delivery) > 1 or re.search(rb"\bby\s[^;]+;", fields.get("received", b"")):
            return True
        ended = True
    named = fields.keys() & {"from", "to", "subject"}
    if not delivery and _DIFF.search(head) and b"multipart/" not in fields.get("content-type", b""):
        return False
    if fields.get("mime-version", b"").startswith(b"1.0"):
        return bool(named) or fields.get("content-type", b"").startswith(b"multipart/")
    if b"@" not in fields.get("from", b"") or not ended:
        return False
    if b"@" in fields.get("message-id", b"") or (capitals and delivery):
        return True
    return capitals and len(fields) > 1 and all(n in _USUAL or n[:2] == "x-" for n in fields)


def read_mail(data: bytes) -> Mail:
    """Return the headers and body as text, with the attached files as they are.

    Raises `MediaError` for a message that is encrypted or truncated. In an mbox, that is a note.
    """
    sources = _split_mbox(_from_first_header(data))
    if len(sources) == 1:
        _check_headers(sources[0])
    messages, reader = parse_messages(sources), _Reader()
    texts = []
    for number, message in enumerate(messages, 1):
        if len(messages) > 1:
            texts.append(f"[Message {number} of {len(messages)}]")
        problem = _why_sealed(message) or _why_incomplete(message)
        if problem and len(messages) == 1:
            raise MediaError(f"The email is {problem}")
        if problem:
            reader.notes.append(f"message {number} is {problem}")
        texts.append(reader.read(message))
    text, stripped = strip_base64("\n\n".join(texts), is_html=False)
    notes = tuple(dict.fromkeys((*reader.notes, *stripped)))
    if (more := len(notes) - _MAX_NOTES) > 0:
        notes = (*notes[:_MAX_NOTES], f"there are {more} more notes like these.")
    return Mail(text, notes, tuple(reader.attachments))


def _from_first_header(data: bytes) -> bytes:
    """Return the file without what an editor may have put before its headers."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "ignore").encode()
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    return data if b"\n" in data[:HEAD_BYTES] else re.sub(rb"\r\n?", b"\n", data)


def _split_mbox(data: bytes) -> list[bytes]:
    if not (line := _MBOX_LINE.match(data)):
        return [data]
    messages = _NEXT_MESSAGE.split(data[line.end() :], MAX_PARTS)
    if len(messages) > MAX_PARTS:
        raise MediaLimitError(f"The mailbox has more than {MAX_PARTS} messages. Send fewer.")
    return [message.replace(b"\n>From ", b"\nFrom ") for message in messages]


def _check_headers(data: bytes) -> None:
    """Raise for what the headers show, since a large message takes seconds to parse."""
    if not (end := _HEADERS_END.search(data)):
        return
    [message] = parse_messages([data[: end.end()]])
    problem = _why_sealed(message)
    if not problem and message.get_content_maintype() == "multipart":
        last = f"--{message.get_boundary('')}--".encode(errors="surrogateescape")
        problem = _TRUNCATED if message.get_boundary() and data.rfind(last) < 0 else ""
    if problem:
        raise MediaError(f"The email is {problem}")
    is_text = message.get_content_maintype() == "text" and _is_body(message)
    shrinks = message.header("content-transfer-encoding").lower() == "quoted-printable"
    if len(data) > MAX_BODY_BYTES and is_text and not shrinks:
        _check_body_size(least_left(data))


def _check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise MediaLimitError(f"The email's text is over {MAX_BODY_BYTES} bytes.")


def _why_sealed(part: MimePart) -> str:
    """Return why the part's content cannot be opened, or "" if it can."""
    kind = part.get_content_type()
    if kind == "multipart/encrypted":
        return "encrypted with PGP. Decrypt it in a mail program, and save it again."
    if not kind.endswith(("/pkcs7-mime", "/x-pkcs7-mime")):
        return ""
    if part.parameter("smime-type").lower() == "signed-data":
        return "wrapped in an opaque S/MIME signature. Forward it unsigned, and save that."
    return "encrypted with S/MIME. Decrypt it in a mail program, and save it again."


def _why_incomplete(message: MimePart) -> str:
    if any(isinstance(defect, _CUT_OFF) for defect in message.defects):
        return _TRUNCATED
    if message.data and any(isinstance(defect, _BAD_BASE64) for defect in message.defects):
        return "truncated: its base64 is cut off. Save or download it again."
    return ""


class _Reader:
    """Writes the text of a file's messages, and collects their attachments and notes."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.attachments: list[MailAttachment] = []
        self._body_bytes = 0
        self._pictures: dict[str, str] = {}  # names, by the URLs that the message's HTML uses

    def read(self, message: MimePart) -> str:
        """Return one message's text."""
        self._pictures = {}
        bodies: set[int] = set()
        files: dict[tuple[str, bytes], MailAttachment] = {}
        for part, related in self._leaves(message):
            if _is_body(part):
                bodies.add(id(part))
            elif file := self._attachment(part, related):
                # Google Calendar sends an invitation twice: as a version of the body, and a file.
                files.setdefault((file.name, file.data.replace(b"\r\n", b"\n")), file)
        self.attachments += files.values()
        body = self._text(message, bodies)
        if not body and not files:
            self.notes.append("the email has no body.")
        if "-----BEGIN PGP MESSAGE-----" in body:
            self.notes.append("the body holds text encrypted with PGP, which cannot be read.")
        lines = self._headers(message)
        for label, inline in ("Attachments", False), ("Inline pictures", True):
            if names := [_quoted(file.name) for file in files.values() if file.inline == inline]:
                lines.append(f"{label}: {', '.join(names)}")
        return "\n\n".join(filter(None, ("\n".join(lines), body)))

    def _headers(self, message: MimePart) -> list[str]:
        if _DELIVERY & {name.lower() for name in message}:
            self.notes.append("the headers on delivery, such as Received, were left out.")
        for name in _SHOWN:
            if any(len(value) >= MAX_HEADER_CHARS - 8 for value in message.get_all(name, [])):
                self.notes.append(f"the {name} header was cut to {MAX_HEADER_CHARS} characters.")
        return [f"{name}: {value}" for name in _SHOWN if (value := message.header(name))]

    def _leaves(self, part: MimePart, related: bool = False) -> Iterator[tuple[MimePart, bool]]:
        """Yield each part that has content, and whether it is a resource of an HTML part."""
        if problem := _why_sealed(part):
            if part.depth:
                self.notes.append(f"a part was left out: it is {problem}")
        elif part.get_content_type().endswith(_SIGNATURES):
            self.notes.append("its digital signature was left out, and was not checked.")
        elif not part.is_multipart():
            if part.get_content_type() not in _DEVICE_VERSIONS or _given_name(part):
                yield part, related
        else:
            for child in part.children:
                yield from self._leaves(child, part.get_content_subtype() == "related")

    def _attachment(self, part: MimePart, related: bool) -> MailAttachment | None:
        kind, given = part.get_content_type(), _given_name(part)
        attached, picture = part.get_content_disposition() == "attachment", kind[:6] == "image/"
        if related and not (attached or given) and _RESOURCE.search(kind):
            self.notes.append("the page's styles, scripts, fonts and drawings were left out.")
            return None
        data = self._data(part)
        name = (given or _default_name(part, data))[-_NAME_CHARS:]
        if kind.startswith("text/") and (charset := part.parameter("charset")):
            # Whoever reads the file will not see this header, and would have to guess.
            text, doubts = decode(data, charset)
            data = data if doubts or b"\0" in data else text.encode(errors="replace")
        content_id = part.header("content-id").strip("<>")
        inline = picture and (related or bool(content_id and not attached))
        if picture:
            urls = content_id and f"cid:{content_id}", part.header("content-location")
            self._pictures |= dict.fromkeys(filter(None, urls), name)
        return MailAttachment(name, data, inline)

    def _data(self, part: MimePart) -> bytes:
        data = part.data
        if any(isinstance(defect, _BAD_BASE64) for defect in part.defects):
            what = _quoted(name) if (name := _given_name(part)[-_NAME_CHARS:]) else "a part"
            self.notes.append(f"{what} may be incomplete: its base64 is damaged.")
        return data

    def _text(self, part: MimePart, bodies: set[int]) -> str:
        """Return the text of those parts inside `part` that are in `bodies`."""
        if id(part) in bodies:
            return self._body(part)
        texts = [text for child in part.children if (text := self._text(child, bodies))]
        if part.get_content_subtype() == "alternative" and len(texts) > 1:
            return _choose_version(texts[0], texts[-1])
        return "\n\n".join(texts)

    def _body(self, part: MimePart) -> str:
        data = self._data(part)
        self._body_bytes += len(data)
        _check_body_size(self._body_bytes)
        text, notes = decode(data, part.parameter("charset"))
        self.notes += notes
        if part.get_content_subtype() == "html":
            text, notes = strip_base64(text, is_html=True)
            self.notes += notes
            return readable_text(text, self._pictures)
        text = text.replace("\r\n", "\n")
        if part.parameter("format").lower() == "flowed":
            text = _unflow(text, delete_space=part.parameter("delsp").lower() == "yes")
        return text.rstrip().lstrip("\n")


def _is_body(part: MimePart) -> bool:
    kind = part.get_content_type()
    # A multipart that is a leaf has lost its boundaries, and is best shown as it is.
    is_text = kind in ("text/plain", "text/html", "text/markdown", "text/enriched")
    if not (is_text or kind.startswith("multipart/")):
        return False
    return part.get_content_disposition() != "attachment" and not _given_name(part)


def _given_name(part: MimePart) -> str:
    return part.parameter("filename", "content-disposition") or part.parameter("name")


def _default_name(part: MimePart, data: bytes) -> str:
    """Return a name for a part that has none, as a mail program would show it."""
    kind = part.get_content_type()
    if kind == MESSAGE_TYPE:
        try:
            [headers] = parse_messages([_HEADERS_END.split(data[:MAX_HEADER_CHARS])[0]])
        except (MediaError, MediaLimitError):
            return "message.eml"
        return f"{headers.header('subject')[:80] or 'message'}.eml"
    if kind == "text/calendar":
        return "invite.ics"
    url = part.header("content-location").partition("?")[0]
    name = url.rpartition("/")[2] or part.header("content-id").strip("<>").partition("@")[0]
    return name or f"unnamed{_mime_types().guess_extension(kind) or ''}"


@cache
def _mime_types() -> mimetypes.MimeTypes:
    return mimetypes.MimeTypes()


def _choose_version(plain: str, rich: str) -> str:
    """Return the version of a body that holds the other's words, or both if neither does.

    The rich one comes first, since it has the tables, and the plain one may be only a stub.
    """
    in_plain, in_rich = (
        set(re.findall(r"[^\W_]+", re.sub(r"(?:https?://|cid:|mailto:)\S+", "", text.lower())))
        for text in (plain, rich)
    )
    shared = len(in_plain & in_rich)
    if shared >= _SAME_WORDS * len(in_plain):
        return rich
    if shared >= _SAME_WORDS * len(in_rich):
        return plain
    return f"{rich}\n\n[The plain-text version of this message]\n{plain}"


def _unflow(text: str, *, delete_space: bool) -> str:
    """Join the lines that format=flowed has wrapped, which end in a space (RFC 3676)."""
    pieces: list[str] = []
    open_depth = None  # the quote depth of a paragraph that goes on
    for line in text.split("\n"):
        words = line.lstrip(">")
        depth, words = len(line) - len(words), words.removeprefix(" ")
        if depth != open_depth or words == "-- ":
            pieces.append("\n" + ">" * depth + " " * bool(depth))
        flows = words.endswith(" ") and words != "-- "
        pieces.append(words[:-1] if flows and delete_space else words)
        open_depth = depth if flows else None
    return "".join(pieces)


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
