"""The weightless model, for every suite that starts real vLLM."""

import json
import subprocess

import pytest

from tests.contract.servers import FRONT, python, running_vllm


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm") / "weightless"
    subprocess.run([python(), FRONT / "make_model.py", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def vllm_with_parsers(model):
    """The contract and client suites share it. Other launches stop once their tests have run."""
    with running_vllm("parsers", model) as server:
        yield server


@pytest.fixture
def script(model):
    """Sets what the engine says to every request."""
    file = model / "script.json"
    yield lambda **keys: file.write_text(json.dumps(keys))
    file.unlink(missing_ok=True)
