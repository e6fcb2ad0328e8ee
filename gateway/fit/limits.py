"""Per-prompt item limits. Headers are enough to judge them, so this runs before any decoding."""

from collections.abc import Sequence

from gateway.errors import MediaLimitError
from gateway.fit.capabilities import Capabilities
from gateway.fit.facts import Probed
from gateway.models.base import KINDS, Kind

_NOUNS = {"image": "image", "video": "video", "audio": "audio item"}


def admit(media: Sequence[Probed], backend: Capabilities, *, drop_old: bool) -> list[Probed]:
    """The items that go to this backend. Like vLLM, this counts all turns together."""
    dropped: set[str] = set()
    for kind in KINDS if media else ():
        items = [item for item in media if item.kind == kind]
        limit = backend.limits[kind]
        must_keep = [item for item in items if not (drop_old and item.part.old)]
        if len(must_keep) > limit:
            raise _over_limit(must_keep, kind, backend)
        dropped.update(item.part.param for item in items[: max(0, len(items) - limit)])
    return [item for item in media if item.part.param not in dropped]


def _over_limit(items: Sequence[Probed], kind: Kind, backend: Capabilities) -> MediaLimitError:
    limit = backend.limits[kind]
    param = items[limit].part.param
    count = f"{len(items)} {_NOUNS[kind]}{'s' * (len(items) != 1)}"
    way_out = "Send fewer at a time" if limit else f"Use a model that takes {kind}"
    return MediaLimitError(
        f"{param}: the request has {count}, and the limit is {limit} a prompt on backend "
        f"{backend.name!r}. {way_out}, or raise the server's --limit-mm-per-prompt.",
        param,
    )
