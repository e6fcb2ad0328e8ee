"""Put a slide's shapes in the order in which people read them. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_COMPARED = 150  # more shapes than this are only sorted, since each pair is compared


class ShapeBox(NamedTuple):
    left: float
    top: float
    width: float
    height: float


def reading_order(boxes: Sequence[ShapeBox | None]) -> list[int]:
    """Return the shapes' indexes, from top to bottom and left to right.

    Where that leaves a choice, as between rows and columns, the file's order stands.
    """
    placed = {at: box for at, box in enumerate(boxes) if box}
    if len(placed) > _MAX_COMPARED:
        order = sorted(placed, key=lambda at: (placed[at].top, placed[at].left))
        return order + [at for at in range(len(boxes)) if at not in placed]
    waits_for = {
        at: {other for other in placed if box and _precedes(placed[other], box)}
        for at, box in enumerate(boxes)
    }
    order = []
    while waits_for:
        order.append(first := min(waits_for, key=lambda at: bool(waits_for[at])))
        del waits_for[first]
        for others in waits_for.values():
            others.discard(first)
    return order


def _precedes(one: ShapeBox, other: ShapeBox) -> bool:
    return (_is_above(one, other) and not _is_left(other, one)) or (
        _is_left(one, other) and not _is_above(other, one)
    )


def _is_above(one: ShapeBox, other: ShapeBox) -> bool:
    overlap = one.top + one.height - other.top
    return one.top < other.top and overlap <= min(one.height, other.height) / 2


def _is_left(one: ShapeBox, other: ShapeBox) -> bool:
    overlap = one.left + one.width - other.left
    return one.left < other.left and overlap <= min(one.width, other.width) / 2
