import pytest

from tests.support.batches import Answers
from tests.support.stand_in import StandIn


@pytest.fixture
def serve(start, tmp_path):
    """Starts a gateway with a store of its own, and returns its SDK and its backend's answers."""
    clients = []

    def serve(allowed=10**6, slots=2, key="any", **config):
        backend = StandIn()
        config["store"] = {"dir": tmp_path / "store"} | config.get("store", {})
        gateway = start((backend, {"max_in_flight": slots}), **config)
        backend.answer = Answers(allowed)
        clients.append(sdk := gateway.sdk(key))
        sdk.gateway, sdk.backend, sdk.store = gateway, backend, config["store"]["dir"]
        return sdk, backend.answer

    yield serve
    for client in clients:
        client.close()
