"""The wire format of POST /v1/audio/transcriptions."""

from gateway.core.context import RequestContext
from gateway.core.request import Request
from gateway.formats.base import Encoder, FormatServices, WireFormat
from gateway.formats.form import Form
from gateway.formats.transcriptions.decode import (
    TranscriptionRequest,
    decode_transcription,
    read_fields,
)
from gateway.formats.transcriptions.encode import TranscriptEncoder


class TranscriptionsFormat(WireFormat[TranscriptionRequest]):
    form_texts = ("prompt",)

    def decode(self, body: bytes, max_text_bytes: int) -> TranscriptionRequest:
        return decode_transcription(read_fields(body, max_text_bytes))

    def decode_form(self, form: Form, max_text_bytes: int) -> TranscriptionRequest:
        return decode_transcription(form)

    async def start(
        self, decoded: TranscriptionRequest, services: FormatServices, context: RequestContext
    ) -> tuple[Request, Encoder]:
        return decoded, TranscriptEncoder(decoded, can_align=services.media.can_align)
