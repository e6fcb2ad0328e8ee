"""Emails: telling them from other text, and reading their bodies and attachments."""

import base64
import random
from contextlib import suppress
from email.message import EmailMessage

import pytest

from gateway.core.errors import MediaError, MediaLimitError
from gateway.media.document.mail import is_mail, read_mail
from gateway.media.sniff import HEAD_BYTES

HEAD = b"From: ann@a.example\nTo: bo@b.example\nSubject: Plans\nMIME-Version: 1.0\n"
RECEIVED = b"Received: from a.example\r\n\tby b.example; Mon, 2 Mar 2026 10:00:00 +0000\r\n"
MBOX_LINE = b"From ann@a.example Mon Mar  2 10:00:00 2026\n"


def message(body="Hello", **headers):
    made = EmailMessage()
    for name, value in {"From": "ann@a.example", "Subject": "Plans", **headers}.items():
        made[name] = value
    made.set_content(body)
    return made


def multipart(subtype, *parts, boundary=b"cut"):
    body = b"".join(b"--%s\n%s\n" % (boundary, part) for part in parts)
    return b"Content-Type: multipart/%s; boundary=%s\n\n%s--%s--\n" % (
        (subtype, boundary, body, boundary)
    )


def body_of(data):
    return read_mail(data).text.partition("\n\n")[2]


@pytest.mark.parametrize(
    "data",
    [
        bytes(message()),
        b"Subject: Plans\nContent-Type: text/plain\nMIME-Version: 1.0\n\nHello",
        b"From: ann@a.example\r\nTo: bo@b.example\r\n\r\nHello",
        b"\xef\xbb\xbf" + bytes(message()),
        b"\r\n" + bytes(message()),
        bytes(message()).decode().encode("utf-16"),
        bytes(message()).replace(b"\n", b"\r"),
        b"From - Mon Mar  2 10:00:00 2026\nX-Mozilla-Status: 0001\n" + bytes(message()),
        RECEIVED * 200 + bytes(message()),
        b"Delivered-To: bo@b.example\nARC-Seal: i=1;\n" + b" b=abc\n" * 2000 + bytes(message()),
    ],
    ids=range(10),
)
def test_a_message_is_recognised_and_read(data):
    assert is_mail(data[:HEAD_BYTES])
    assert body_of(data) == "Hello"


@pytest.mark.parametrize(
    "data",
    [
        b"From: the board\nTo: all staff\nSubject: Parking\n\nIt is closed.",
        b"From: ann@a.example\nTo: bo@b.example\nAttendees: all\n\nMinutes",
        b"from: ann@a.example\nto: bo@b.example\nsubject: Hi\n\nretries: 3\n",
        b"HTTP/1.1 200 OK\r\nMIME-Version: 1.0\r\nFrom: ann@a.example\r\n\r\n",
        b"Date: Mon, 2 Mar 2026\nContent-Type: text/html\nMIME-Version: 1.0\n\n<p>",
        b"Received: 5 packets\n" * 1000,
        b"Metadata-Version: 2.1\nName: tool\nAuthor-email: ann@a.example\n\nIt works.",
        b"From " + b"a1" * 20 + b" Mon Sep 17 00:00:00 2001\n" + HEAD + b"\nFix it\n",
        HEAD + b"\nFix it\n---\ndiff --git a/x b/x\n",
        b"From here on, it is prose.\n\n",
        b"",
    ],
    ids=range(11),
)
def test_other_text_is_not_mail(data):
    assert not is_mail(data[:HEAD_BYTES])


def test_headers_are_decoded_and_stay_on_their_lines():
    data = (
        "From: Zoë <z@a.example>\nCc: =?iso-8859-1?q?Andr=E9?= <a@a.example>\nCc: b@a.example\n"
        "Subject: =?utf-8?b?5pel5g==?=\n =?utf-8?b?nKw=?= and =?utf-8?q?a=0ATo:_b?=\n\nHello"
    )
    assert read_mail(data.encode()).text == (
        "From: Zoë <z@a.example>\nCc: André <a@a.example>, b@a.example\n"
        "Subject: 日本 and a To: b\n\nHello"
    )


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("São Paulo, £5 and €6", "cp1252", "iso-8859-1"),
        ("São Paulo", "utf-8", "iso-8859-1"),
        ("São Paulo", "utf-8", "us-ascii"),
        ("São Paulo", "utf-8", "unknown-8bit"),
        ("会議は明日です", "iso-2022-jp", "ISO-2022-JP"),
        ("회의는 내일입니다", "cp949", "ks_c_5601-1987"),
        ("Встреча переносится на завтра, потому что зал сегодня занят.", "cp1251", "utf-8"),
        ("a\\u0041", "ascii", "unicode_escape"),
        ("Hello", "ascii", "base64"),
    ],
)
def test_a_body_is_decoded_whatever_its_charset_is_called(text, encoding, declared):
    header = f"Content-Type: text/plain; charset={declared}\n\n".encode()
    assert body_of(HEAD + header + text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("plain", "html", "body"),
    [
        ("Pay *40* <https://t.example/a/b>", "<p>Pay <b>40</b>", "Pay 40"),
        (" ", "<p>Pay 40", "Pay 40"),
        ("Pay 40", "<img src=a.png>", "Pay 40"),
        ("Pay 40 by Friday", "<p>Pay 40", "Pay 40 by Friday"),
        ("Use HTML", "<p>Pay 40", "Pay 40\n\n[The plain-text version of this message]\nUse HTML"),
    ],
)
def test_the_fuller_version_of_a_body_is_chosen(plain, html, body):
    made = message(plain)
    made.add_alternative(html, subtype="html")
    assert body_of(bytes(made)) == body


def test_a_version_for_a_watch_is_not_an_attachment():
    made = message()
    made.add_alternative("<b>Hello</b>", subtype="watch-html")
    assert read_mail(bytes(made)).attachments == ()


def test_a_document_beside_an_html_body_is_attached_though_it_has_no_name():
    parts = b"Content-Type: text/html\n\n<p>Hello", b"Content-Type: application/pdf\n\n%PDF"
    mail = read_mail(HEAD + multipart(b"related", *parts))
    assert mail.attachments == (("unnamed.pdf", b"%PDF", False),)


def test_text_on_both_sides_of_an_attachment_is_kept_in_order():
    pdf = b"Content-Type: application/pdf\nContent-Disposition: inline; filename=a.pdf\n\n%PDF"
    data = HEAD + multipart(b"mixed", b"\nBefore", pdf, b"Content-Type: text/html\n\n<p>After")
    assert read_mail(data).text.endswith('Attachments: "a.pdf"\n\nBefore\n\nAfter')


@pytest.mark.parametrize(("delsp", "space"), [(b"no", " "), (b"yes", "")])
def test_flowed_lines_are_joined(delsp, space):
    header = b"Content-Type: text/plain; format=flowed; delsp=%s\n\n" % delsp
    body = body_of(HEAD + header + b"> a \r\n> b \r\nc \r\n From d\r\n-- \r\nAnn")
    assert body == f"> a{space}b{space}\nc{space}From d\n-- \nAnn"


@pytest.mark.parametrize(
    "header",
    [
        b"Content-Disposition: attachment; filename*0*=utf-8''Pr%C3; filename*1*=%BCfung.txt",
        b'Content-Disposition: attachment; filename="=?iso-8859-1?q?Pr=FCfung.txt?="',
        'Content-Type: text/plain; name="Prüfung.txt"'.encode(),
    ],
)
def test_an_attachments_name_is_decoded(header):
    mail = read_mail(HEAD + multipart(b"mixed", header + b"\n\nabc"))
    assert mail.attachments == (("Prüfung.txt", b"abc", False),)


def test_half_of_a_surrogate_pair_in_a_name_is_replaced():
    part = b'Content-Type: text/plain; name="=?utf-7?q?+2AA-a.txt?="\n\nabc'
    assert read_mail(HEAD + multipart(b"mixed", part)).attachments[0].name == "?a.txt"


def test_a_text_attachment_is_read_in_its_declared_charset():
    made = message()
    made.add_attachment("São Paulo;£5\n", charset="cp1252", filename="a.csv")
    assert read_mail(bytes(made)).attachments[0].data == "São Paulo;£5\n".encode()


def test_a_picture_in_the_body_is_inline_and_marked_in_its_place():
    made = message()
    made.add_alternative('<p>Hello <img src="cid:c@1"> again', subtype="html")
    made.get_payload()[1].add_related(b"PNG", "image", "png", cid="<c@1>", filename="chart.png")
    made.add_attachment(b"JPEG", "image", "jpeg", cid="<p@1>", filename="photo.jpg")
    mail = read_mail(bytes(made))
    assert mail.attachments == (("chart.png", b"PNG", True), ("photo.jpg", b"JPEG", False))
    assert mail.text.endswith("Hello [Image: chart.png] again")


@pytest.mark.parametrize("encoded", [False, True])
def test_a_forwarded_message_is_attached_byte_for_byte(encoded):
    inner = HEAD + multipart(b"mixed", "\nGrüße".encode(), boundary=b"inner")
    rest = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(inner)
    part = b"Content-Type: message/rfc822\n" + (rest if encoded else b"\n" + inner)
    mail = read_mail(HEAD + multipart(b"mixed", part))
    assert mail.attachments == (("Plans.eml", inner, False),)


def test_an_invitation_is_attached_once():
    event = b"BEGIN:VCALENDAR\nEND:VCALENDAR"
    versions = b"\nCome", b"Content-Type: text/calendar; method=REQUEST\n\n" + event
    copy = b"Content-Type: application/ics; name=invite.ics\n\n" + event
    data = HEAD + multipart(b"mixed", multipart(b"alternative", *versions, boundary=b"in"), copy)
    assert read_mail(data).attachments == (("invite.ics", event, False),)


def test_a_signature_is_left_out_with_a_note():
    signature = b"Content-Type: application/pkcs7-signature; name=smime.p7s\n\nabc"
    mail = read_mail(HEAD + multipart(b"signed", b"\nHello", signature))
    assert mail.attachments == ()
    assert mail.notes == ("its digital signature was left out, and was not checked.",)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (multipart(b"encrypted", b"\nVersion: 1", b"\nabc"), "encrypted with PGP"),
        (b"Content-Type: application/pkcs7-mime\n\nabc", "encrypted with S/MIME"),
        (b"Content-Type: application/pkcs7-mime; smime-type=signed-data\n\nabc", "opaque"),
        (multipart(b"mixed", b"\nHello", b"\nAgain")[:-12], "truncated"),
        (b"Content-Transfer-Encoding: base64\n\nSGVsbG8gd", "truncated"),
    ],
    ids=range(5),
)
def test_a_message_that_cannot_be_read_names_the_cause(rest, cause):
    with pytest.raises(MediaError, match=cause):
        read_mail(HEAD + rest)
    mailbox = read_mail(MBOX_LINE + HEAD + rest + b"\n\n" + MBOX_LINE + bytes(message()))
    assert cause in mailbox.notes[0]


def test_every_message_of_an_mbox_is_read():
    bodies = [f"Number {n}\n\n>From the top" for n in range(3)]
    text = read_mail(b"\n".join(MBOX_LINE + bytes(message(body)) for body in bodies)).text
    assert text == "\n\n".join(
        f"[Message {n + 1} of 3]\n\nFrom: ann@a.example\nSubject: Plans\n\n"
        f"Number {n}\n\nFrom the top"
        for n in range(3)
    )


def test_a_saved_web_page_is_its_readable_text_and_its_pictures():
    data = b"MIME-Version: 1.0\n" + multipart(
        b"related",
        b"Content-Type: text/html\n\n<h1>Caf\xc3\xa9</h1><img src=https://a.example/m.png>",
        b"Content-Type: text/css\nContent-Location: https://a.example/s.css\n\nh1{}",
        b"Content-Type: image/png\nContent-Location: https://a.example/m.png\n\nPNG",
    )
    assert is_mail(data)
    assert body_of(data) == "# Café\n\n[Image: m.png]"
    assert read_mail(data).attachments == (("m.png", b"PNG", True),)


@pytest.mark.parametrize(
    ("rest", "limit"),
    [
        (multipart(b"mixed", *[b"\na"] * 100_000), "parts"),
        (
            b"".join(
                b"Content-Type: multipart/mixed; boundary=%d.\n\n--%d.\n" % (n, n)
                for n in range(5000)
            )
            + b"--0.--\n",
            "nested",
        ),
        (b"A: b\n" * 5000, "headers"),
        (b"\n" * 4_000_000, "lines"),
    ],
    ids=range(4),
)
def test_an_absurd_message_is_refused(rest, limit):
    with pytest.raises(MediaLimitError, match=limit):
        read_mail(HEAD + rest)


def test_a_huge_header_is_cut_with_a_note():
    headers = b'Cc: %s\nContent-Type: text/plain; a="%s\n' % (b"=?a?q?" * 200_000, b";" * 10**6)
    mail = read_mail(HEAD + headers + b"\nHello")
    assert mail.notes == ("the Cc header was cut to 65536 characters.",)
    assert mail.text.endswith("\n\nHello")


def test_a_damaged_message_is_read_or_refused():
    made = message("Grüße " * 30, Cc="Zoë <z@a.example>")
    made.add_alternative("<p>Grüße", subtype="html")
    made.add_attachment("ü", filename="Prüfung " * 12)
    made.add_attachment(message(Subject="Grüße"))
    for number, part in enumerate(part for part in made.walk() if part.is_multipart()):
        part.set_param("boundary", f"cut{number}")
    whole, chance, read = bytes(made), random.Random(7), 0
    for _ in range(1000):
        data = bytearray(whole)
        for _ in range(4):
            data[chance.randrange(len(data))] = chance.choice(b"\0\xff\xc3\n*=?;'\"%0 ")
        with suppress(MediaError):
            mail = read_mail(bytes(data))
            read += bool("".join((mail.text, *mail.notes)).encode())
    assert read > 500


def test_a_truncated_message_is_refused_before_its_body_is_parsed():
    with pytest.raises(MediaError, match="truncated"):
        read_mail(HEAD + multipart(b"mixed", b"\n" * 4_000_000)[:-100])
