"""The wire format of POST /v1/chat/completions."""

from gateway.core.context import RequestContext
from gateway.core.request import Request
from gateway.families.template import REASONING_KEYS
from gateway.formats.base import Encoder, FormatServices, WireFormat
from gateway.formats.chat.decode import FORM_TEXTS, ChatCompletionRequest, decode_chat, decode_form
from gateway.formats.chat.encode import ChatEncoder
from gateway.formats.form import Form


class ChatFormat(WireFormat[ChatCompletionRequest]):
    form_texts = FORM_TEXTS

    def decode(self, body: bytes, max_text_bytes: int) -> ChatCompletionRequest:
        return decode_chat(body, max_text_bytes)

    def decode_form(self, form: Form, max_text_bytes: int) -> ChatCompletionRequest:
        return decode_form(form, max_text_bytes)

    async def start(
        self, decoded: ChatCompletionRequest, services: FormatServices, context: RequestContext
    ) -> tuple[Request, Encoder]:
        field = services.settings.reasoning_field
        keys = REASONING_KEYS if field == "both" else (field,)
        return decoded, ChatEncoder(decoded, context.id, keys, decoded.call_format)
