import pytest

from tests.contract.servers import LAUNCHES, NEWEST, running_vllm, version
from tests.support.serving import running_gateway


@pytest.fixture(scope="session", params=list(LAUNCHES))
def vllm(request, model):
    if request.param == "parsers":
        yield request.getfixturevalue("vllm_with_parsers")
    else:
        with running_vllm(request.param, model) as server:
            yield server


@pytest.fixture(scope="session")
def gateway(vllm):
    with running_gateway(backends=[vllm.entry]) as client:
        yield client


def pytest_runtest_setup(item):
    if item.get_closest_marker("newest") and version() != NEWEST:
        pytest.skip(f"it runs on vLLM {NEWEST}")


def pytest_collection_modifyitems(items):
    """Keep a test marked `launch` only on the servers that it names. Two get no others."""

    def wanted(item):
        mark = item.get_closest_marker("launch")
        launch = item.callspec.params.get("vllm") if hasattr(item, "callspec") else None
        return launch in mark.args if mark else launch not in ("no audio", "recipe")

    items[:] = filter(wanted, items)
