"""The built-in model's generation options."""

import pytest

from gateway.backends.local.options import read_options
from gateway.core.errors import BackendRefusedError


def test_a_bad_option_is_named():
    with pytest.raises(BackendRefusedError, match="temperature: should be") as caught:
        read_options({"temperature": 9})
    assert caught.value.param == "temperature"
