import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.fixtures",
    "tests.support.browser",
    "tests.support.playground",
    "tests.support.s3",
    "tests.support.stores",
    "tests.contract.fixtures",
]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Gateways under test neither read nor fill the user's media cache and store."""
    with pytest.MonkeyPatch.context() as patch:
        # The built-in model's weights stay where they are.
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or f"{home}/huggingface")
        patch.setenv("PIP_CACHE_DIR", os.environ.get("PIP_CACHE_DIR") or f"{home}/pip")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield
