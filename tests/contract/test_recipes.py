"""vLLM's own parser accepts the recipes. This file also runs on 0.12.0, 0.14.0 and 0.19.1."""

import json
import subprocess

import pytest

from gateway.config.profiles import profiles
from gateway.config.recipes import arguments, launch_for
from gateway.config.versions import parse_version
from tests.contract.servers import FRONT, environment, python, version


def launches():
    """Those of the profiles that were published for this version or an earlier one."""
    for name, profile in profiles().items():
        if parse_version(profile.launch.vllm or "0.12") <= parse_version(version()):
            yield name, launch_for(profile, published=False, vllm=version())
            yield f"{name} as published", launch_for(profile, published=True)


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    lists = {
        name: [each.model, *(w for f in arguments(each) for w in f)] for name, each in launches()
    }
    lists |= {"bad flag": ["m", "--no-such-flag"], "bad parser": ["m", "--reasoning-parser=no"]}
    done = subprocess.run(
        [python(), FRONT / "parse_flags.py"],
        input=json.dumps(lists),
        env=environment(tmp_path_factory.mktemp("flags")),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_flag_and_parser_exists(parsed):
    refused = {name: why for name, why in parsed["complaints"].items() if why}
    assert list(refused) == ["bad flag", "bad parser"], refused
    assert len(parsed["complaints"]) > 6


def test_the_version_reads_the_variables_that_were_published_for_it(parsed):
    own = [each.launch for each in profiles().values() if each.launch.vllm == version()]
    if not own:
        pytest.skip("no profile was published for this version")
    assert {name for launch in own for name in launch.env} <= set(parsed["variables"])
