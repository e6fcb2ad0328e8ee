"""The wire format of POST /v1/completions."""

from gateway.core.context import RequestContext
from gateway.core.request import Request
from gateway.formats.base import Encoder, FormatServices, WireFormat
from gateway.formats.completions.decode import decode_completion
from gateway.formats.completions.encode import CompletionEncoder


class CompletionsFormat(WireFormat[Request]):
    def decode(self, body: bytes, max_text_bytes: int) -> Request:
        return decode_completion(body, max_text_bytes)

    async def start(
        self, decoded: Request, services: FormatServices, context: RequestContext
    ) -> tuple[Request, Encoder]:
        return decoded, CompletionEncoder(decoded, context.id)
