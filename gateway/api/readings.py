"""The state of the fleet and the queues, as values for gauges."""

from collections import Counter
from collections.abc import Sequence

from gateway.api.services import Services
from gateway.telemetry.metrics import Readings

_STATES = ("up", "failing", "down")


def fleet_readings(current: Services, living: Sequence[Services]) -> Readings:
    members = current.fleet.members
    waiting = Counter(backend=current.fleet.dispatcher.queued)
    for media in {services.media for services in living}:
        waiting.update(media.waiting)
    return {
        "queue_depth": {(queue,): count for queue, count in waiting.items()},
        "backend_state": {(m.name, state): m.state == state for m in members for state in _STATES},
        "backend_in_flight": {(m.name,): m.load.requests for m in members},
        "backend_max_in_flight": {(m.name,): m.max_in_flight for m in members},
    }
