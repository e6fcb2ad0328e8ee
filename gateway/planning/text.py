"""Plan a text file."""

from gateway.core.request import Media
from gateway.media.types import TextInfo, TextSpec
from gateway.planning.document import HEADER_TOKENS, quoted_name
from gateway.planning.parts import PlannedPart


def lay_out_text(part: Media, info: TextInfo) -> PlannedPart:
    """Return a text file as one planned part, between markers."""
    runs = (f"[File{quoted_name(part)}]\n", info.span, "\n[End of file]\n")
    return PlannedPart(part, TextSpec(info.file, runs), info.tokens + HEADER_TOKENS)
