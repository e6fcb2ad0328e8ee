import os
from pathlib import Path

import pytest

from tests.support.commands import offline_environment
from tests.support.serving import running_gateway


@pytest.fixture(scope="session")
def gateway(vllm_with_parsers):
    with running_gateway(backends=[vllm_with_parsers.entry]) as client:
        yield client


@pytest.fixture
def tool():
    """Where scripts/clients has installed a program."""
    return lambda name, version: Path(os.environ["TOOLS"], f"{name}-{version}", "bin", name)


@pytest.fixture
def offline(tmp_path):
    return offline_environment(tmp_path)


@pytest.fixture
def relay(served):
    """Of a module whose `served` is a `relayed_gateway`."""
    return served[1]


@pytest.fixture
def project(tmp_path):
    """An agent's working folder. Its `home` is beside it."""
    (tmp_path / "project").mkdir()
    return tmp_path / "project"
