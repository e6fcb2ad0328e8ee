"""The interface of a wire format, and the encodings that OpenAI's formats share.

A format needs no HTTP: `runtime/inference.py` runs one from a body's bytes to a reply's bytes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, Self, TypeVar

import msgspec

from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import GatewayError, InvalidRequestError
from gateway.core.events import ChoiceDelta, Chunk, TextEvent
from gateway.core.plain import sse
from gateway.core.request import Json, Media, Request
from gateway.formats.form import Form

if TYPE_CHECKING:  # a worker imports a format only to decode
    from gateway.config.settings import Settings
    from gateway.media.service import MediaService
    from gateway.storage.store import Store

DONE = b"data: [DONE]\n\n"
PROGRESS = b": progress "  # begins a comment, which clients of server-sent events must ignore
INLINE_BYTES = 256 * 1024  # this much text is decoded in less time than a trip to a worker takes


class HasMedia(Protocol):
    """A decoded body. A worker stores its media, and hands back paths in place of the bytes."""

    @property
    def media(self) -> Sequence[Media]: ...

    def with_media(self, media: Iterable[Media]) -> Self: ...


Decoded = TypeVar("Decoded", bound=HasMedia)


class FormatServices(Protocol):
    """What a format may use to start a request."""

    settings: "Settings"
    store: "Store"
    media: "MediaService"


class Encoder(ABC):
    """Writes one reply: server-sent events if its request streams, and otherwise one body."""

    content_type = "application/json"  # of that body
    has_ping = False  # `heartbeat` is an event of the API's own, so it is always used

    @abstractmethod
    def feed(self, chunks: list[Chunk]) -> bytes:
        """Return the events for these chunks. A non-streaming reply has none."""

    def feed_text(self, event: TextEvent) -> bytes:
        """Return a stream's events for more text of the kind that the last chunk held alone.

        A format with several choices must override this.
        """
        return self.feed([Chunk([ChoiceDelta(0, [event])])])

    @abstractmethod
    def heartbeat(self) -> bytes:
        """Return an event that says nothing, for clients that take no notice of comments."""

    async def save(self, media: Sequence[Media], context: RequestContext) -> None:  # noqa: B027
        """Store the reply, if the format keeps them. `media` is the request's, with its files."""

    @abstractmethod
    def finish(self, metadata: ResponseMetadata) -> bytes:
        """Return a stream's last events, or the body."""

    def fail(self, error: GatewayError) -> bytes:
        """Return the events that end a stream in an error."""
        return sse(error_body(error)) + DONE


class WireFormat(Generic[Decoded], ABC):
    """One API's requests, replies and errors. The defaults are OpenAI's."""

    form_texts: tuple[str, ...] | None = None  # if it takes a form, the fields that are never files
    client_header = ""  # one by which its clients are known on shared routes, such as /v1/files
    id_headers: tuple[bytes, ...] = (b"x-request-id",)  # those of a reply that hold its id

    def credential(self, headers: Mapping[str, str]) -> str:
        """Return the API key in a request's headers, or an empty string."""
        authorization = headers.get("authorization", "").strip()
        scheme, _, token = authorization.partition(" ")
        return token.strip() if scheme.lower() == "bearer" else authorization

    def decode(self, body: bytes, max_text_bytes: int) -> Decoded:
        """Decode a JSON body. This is pure, so that a worker can run it on a large one."""
        raise InvalidRequestError("This format takes no JSON.")

    def decode_form(self, form: Form, max_text_bytes: int) -> Decoded:
        """Decode a multipart form. This is pure too."""
        raise InvalidRequestError("This format takes no form.")

    @abstractmethod
    async def start(
        self, decoded: Decoded, services: FormatServices, context: RequestContext
    ) -> tuple[Request, Encoder]:
        """Return the request, with anything stored that it continues, and its reply's encoder."""

    def error(self, error: GatewayError) -> Json:
        """Return the body of an error response."""
        return error_body(error)


def comment(name: str, data: object) -> bytes:
    return b": %b %b\n\n" % (name.encode(), msgspec.json.encode(data))


def error_body(error: GatewayError) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = "rate_limit_error" if error.status == 429 else kind
    body = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": body}
