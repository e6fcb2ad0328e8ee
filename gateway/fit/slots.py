"""Share out a backend's image and audio slots, once analysis has shown how many each item needs."""

from collections.abc import Callable, Sequence

from gateway.fit.audio import fewest_items, too_long
from gateway.fit.capabilities import Capabilities
from gateway.fit.document import scanned_pages, too_many_scans
from gateway.fit.facts import AudioFacts, DocumentFacts, ImageFacts, Item
from gateway.models.base import Kind

Slots = dict[str, int]  # by the path of the part


def within_slots(
    items: Sequence[Item], backend: Capabilities, room: float, *, drop_old: bool
) -> list[Item]:
    """The items whose needs can all be met, newest first. Raises if a new one's cannot."""
    dropped = set()
    needs: dict[Kind, Callable[[Item], int]] = {
        "image": _images_needed,
        "audio": lambda item: _audio_needed(item, backend),
    }
    for kind, need in needs.items():
        free = backend.limits[kind]
        for item in sorted(items, key=lambda each: _turn(each, drop_old)):
            if need(item) <= free:
                free -= need(item)
            elif drop_old and item.part.old:
                dropped.add(item.part.param)
            elif isinstance(item.facts, DocumentFacts):
                raise too_many_scans(item.part, item.facts, backend, free, room)
            else:
                assert isinstance(item.facts, AudioFacts), "each image was admitted to a slot"
                raise too_long(item.part, item.facts, backend, free, soundtrack=False)
    return [item for item in items if item.part.param not in dropped]


def _turn(item: Item, drop_old: bool) -> tuple[bool, float]:
    """Among new items the large come last, so that a refusal is about one that can be cut down."""
    if drop_old and item.part.old:
        return True, -item.part.message
    if isinstance(item.facts, AudioFacts):
        return False, item.facts.samples
    return False, isinstance(item.facts, DocumentFacts)


def image_slots(items: Sequence[Item], backend: Capabilities) -> Slots:
    """Documents get the slots that are left, the newest first."""
    slots = {item.part.param: _images_needed(item) for item in items}
    free = backend.limits["image"] - sum(slots.values())
    for item in reversed(items):
        if isinstance(item.facts, DocumentFacts):
            extra = min(free, len(item.facts.pages) - slots[item.part.param])
            slots[item.part.param] += extra
            free -= extra
    return slots


def audio_slots(items: Sequence[Item], backend: Capabilities, *, drop_old: bool) -> Slots:
    """Soundtracks get the slots that are left, the newest first. With none, one is not sent."""
    slots = {item.part.param: _audio_needed(item, backend) for item in items}
    free = backend.limits["audio"] - sum(slots.values())
    for item in reversed(items):
        if free and item.sound and not item.sound.silent and not item.transcript:
            if (needed := fewest_items(item.sound, backend)) <= free:
                slots[item.part.param] = needed
                free -= needed
            elif not (drop_old and item.part.old):
                raise too_long(item.part, item.sound, backend, free, soundtrack=True)
    # Spare slots give a long recording the freedom to be cut at a real pause.
    for param, count in slots.items():
        spare = min(free, count) if count > 1 else 0
        slots[param] += spare
        free -= spare
    return slots


def _images_needed(item: Item) -> int:
    if isinstance(item.facts, DocumentFacts):
        return len(scanned_pages(item.facts))
    return int(isinstance(item.facts, ImageFacts))


def _audio_needed(item: Item, backend: Capabilities) -> int:
    if isinstance(item.facts, AudioFacts) and not item.transcript:
        return fewest_items(item.facts, backend)
    return 0
