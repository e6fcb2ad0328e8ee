"""An email with attachments, given in each way that a file can be."""

import json
from email.message import EmailMessage

import pytest

from tests.support import office
from tests.support.documents import report
from tests.support.media import b64, file, user

DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"


def email(subject, body):
    made = EmailMessage()
    made["From"], made["To"], made["Subject"] = "Zoë <z@a.example>", "b@b.example", subject
    made.set_content(body)
    return made


@pytest.fixture(scope="module")
def data():
    earlier = email("Earlier", "The first offer.")
    earlier.add_attachment("code;city\n007;São Paulo\n", charset="cp1252", filename="codes.csv")
    made = email("Offer", "See the chart.")
    made.add_alternative('<p>See the chart.<img src="cid:c@1">', subtype="html")
    made.get_payload()[1].add_related(office.png("red"), "image", "png", cid="<c@1>")
    made.add_attachment(report(1), "application", "pdf", filename="orders.pdf")
    made.add_attachment(office.word("Clause nine"), *DOCX.split("/"), filename="Verträge.docx")
    made.add_attachment(earlier)
    made.add_attachment(bytes(range(256)) * 1200, "application", "octet-stream", filename="a.bin")
    return bytes(made)


def as_data_url(gateway, data):
    return gateway.chat(user(file(data, "offer.eml", "message/rfc822")), model="omni")


def as_bare_base64(gateway, data):
    return gateway.chat(user({"type": "file", "file": {"file_data": b64(data)}}), model="omni")


def in_a_form(gateway, data):
    return gateway.form("/v1/chat/completions", ("file", ("offer.eml", data)), ("model", "omni"))


def as_an_upload(gateway, data):
    stored = gateway.form("/v1/files", ("file", ("offer.eml", data)), ("purpose", "user_data"))
    return gateway.chat(
        user({"type": "file", "file": {"file_id": stored.json["id"]}}), model="omni"
    )


def in_a_tool_result(gateway, data):
    call = {"id": "1", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": [file(data, "offer.eml")]}
    return gateway.chat(user(), {"role": "assistant", "tool_calls": [call]}, result, model="omni")


def in_a_response(gateway, data):
    part = {"type": "input_file", "filename": "offer.eml", "file_data": b64(data)}
    return gateway.send(
        "/v1/responses", {"model": "omni", "input": [{"role": "user", "content": [part]}]}
    )


@pytest.mark.parametrize(
    "give", [as_data_url, as_bare_base64, in_a_form, as_an_upload, in_a_tool_result, in_a_response]
)
def test_an_email_reaches_the_model_with_its_attachments(gateway, backend, data, give):
    reply = give(gateway, data)
    assert '"a.bin" was not read' in reply.notes
    sent = json.dumps(backend.requests[-1]["messages"], ensure_ascii=False)
    words = "From: Zoë", "See the chart.", "Clause nine", "The first offer.", "007;São Paulo"
    assert [each for each in words if each not in sent] == []
    assert len(backend.seen) == 2


def test_a_truncated_email_is_refused_by_name(gateway, data):
    message = as_data_url(gateway, data[:-2000]).json["error"]["message"]
    assert "offer.eml" in message
    assert "truncated" in message
