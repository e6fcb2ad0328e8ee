"""Recipes, as a shell runs them."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from gateway.cli.main import app
from gateway.config.load import load_settings
from gateway.config.profiles import profiles
from gateway.families.omni import Omni

# Stands in for each program that a recipe runs. Docker runs its entry point.
RECORDER = """#!{python} -S
import json, os, sys
name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
print(json.dumps([name, *words]), flush=True)
if name == "docker":
    os.execvp("bash", ["bash", *words[words.index("--entrypoint") + 3 :]])
"""


OMNI = [name for name, profile in profiles().items() if profile.backend.family == Omni.name]


def value_of(flag, flags):
    return flags[flags.index(flag) + 1]


def recipe(*words):
    done = CliRunner().invoke(app, ["recipe", *words])
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def commands(tmp_path):
    for name in ("docker", "vllm", "hf", "python3"):
        (tmp_path / name).write_text(RECORDER.format(python=sys.executable))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "setvars.sh").write_text("set -- replaced")

    def commands(*words):
        script = recipe(*words, "--only=command").replace("/opt/intel/oneapi", str(tmp_path))
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": "/home/a b"}
        done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, check=True)
        return {run[0]: run[1:] for run in map(json.loads, done.stdout.splitlines())}

    return commands


@pytest.mark.parametrize("name", profiles())
def test_the_default_has_what_the_gateway_works_best_with(commands, tmp_path, name):
    ran, profile = commands(name), profiles()[name]
    flags, omni = ran["vllm"], profile.backend.family == "nemotron-omni"
    assert flags[:2] == ["serve", profile.launch.model]
    assert {"--reasoning-parser", "--tool-call-parser", "--enable-auto-tool-choice"} < set(flags)
    assert "--trust-request-mm-kwargs" not in flags  # no profile's own release has it
    assert ("--chat-template-content-format" in flags) == omni
    if profile.backend.family.startswith("nemotron"):
        assert value_of("--mamba-ssm-cache-dtype", flags) == "float32"
    assert "--allowed-local-media-path" not in flags
    assert ("vllm[audio]" in ran.get("python3", ())) == omni
    assert ("hf" in ran) == ("--reasoning-parser-plugin" in flags)
    assert ("docker" in ran) == bool(profile.launch.image)
    assert commands(name, "--no-docker")["vllm"] == flags

    (tmp_path / "fleet.yaml").write_text(recipe(name, "--only=config"))
    (entry,) = load_settings(tmp_path / "fleet.yaml", {}).backends
    capabilities = entry.over(entry.preset)
    assert capabilities.reasoning_parser is True
    assert capabilities.tool_parser is True
    assert entry.url.endswith(f":{value_of('--port', flags)}/v1")


@pytest.mark.parametrize("name", OMNI)
def test_omni_caches_prefixes_with_a_batch_that_holds_a_block(commands, name):
    flags = commands(name)["vllm"]
    assert "--enable-prefix-caching" in flags
    assert int(value_of("--max-num-batched-tokens", flags)) >= Omni.cache_block_tokens


@pytest.mark.parametrize("name", ["b200", "h100"])
def test_a_data_centre_gpu_gets_the_model_cards_settings(commands, name):
    flags = commands(name)["vllm"]
    assert value_of("--max-model-len", flags) == "131072"
    assert value_of("--video-pruning-rate", flags) == "0.5"
    assert value_of("--max-num-seqs", flags) == "384"


@pytest.mark.parametrize("name", ["dgx-spark", "dgx-spark-marlin"])
def test_a_spark_leaves_memory_for_its_cpu(commands, name):
    assert value_of("--gpu-memory-utilization", commands(name)["vllm"]) == "0.8"


def test_a_spark_takes_a_scan_and_an_hour_of_sound(commands):
    limits = json.loads(value_of("--limit-mm-per-prompt", commands("dgx-spark")["vllm"]))
    assert limits["image"] >= 20
    assert limits["audio"] * 600 > 3600


def test_the_config_entry_has_what_the_recipe_changed():
    b200, spark = (yaml.safe_load(recipe(n, "--only=config")) for n in ("b200", "dgx-spark"))
    assert b200["backends"][0]["max_model_len"] == 131072
    assert b200["backends"][0]["video_pruning_rate"] == 0.5
    assert spark["backends"][0]["limits"] == {"video": 1, "image": 32, "audio": 8}


@pytest.mark.parametrize("name", profiles())
def test_a_profile_alone_promises_no_more_than_the_published_launch(name):
    (entry,) = yaml.safe_load(recipe(name, "--published", "--only=config"))["backends"]
    profile = profiles()[name]
    assert entry.keys().isdisjoint({"max_model_len", "limits", "video_pruning_rate"})
    assert profile.backend.video_pruning_rate == profile.launch.flags.get("video-pruning-rate")
    assert profile.backend.prefix_caching == profile.launch.flags.get("enable-prefix-caching")


def test_published_settings_are_printed_as_they_are(commands):
    ran = commands("b200", "--published")
    assert list(ran) == ["docker", "vllm"]
    assert "--reasoning-parser" not in ran["vllm"]
    assert value_of("--max-model-len", ran["vllm"]) == "16384"
    spark = commands("dgx-spark", "--published")["vllm"]
    assert value_of("--allowed-local-media-path", spark) == "/"
    assert json.loads(value_of("--limit-mm-per-prompt", spark))["image"] == 1
    assert "lets any caller" in recipe("dgx-spark", "--published")


def test_the_version_decides_the_image_and_the_flags(commands):
    ran = commands("b200", "--vllm-version=0.35.0", "--model=/my $(models)/it's")
    assert "vllm/vllm-openai:v0.35.0" in ran["docker"]
    assert ran["vllm"][1] == "/my $(models)/it's"
    assert ran["vllm"][-1] == "--trust-request-mm-kwargs"
    assert "--trust-request-mm-kwargs" not in commands("dgx-spark", "--vllm-version=0.30.0")["vllm"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["b2000"], "did you mean 'b200'"),
        (["b200", "--vllm-version=0.12.0"], "Omni needs"),
        (["b200", "--vllm-version=0.35.0; ls"], "write it like"),
        (["dgx-spark", "--docker"], "no image"),
    ],
)
def test_mistakes_are_explained(words, message):
    done = CliRunner().invoke(app, ["recipe", *words])
    assert done.exit_code == 2
    assert message in done.output


def test_with_no_name_the_profiles_are_listed():
    assert [line.split()[0] for line in recipe().splitlines()] == list(profiles())
