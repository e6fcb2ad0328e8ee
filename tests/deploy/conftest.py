import subprocess
from contextlib import ExitStack

import pytest


@pytest.fixture
def daemon(tmp_path):
    with ExitStack() as stack:

        def daemon(*command):
            log = stack.enter_context((tmp_path / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)

        yield daemon
