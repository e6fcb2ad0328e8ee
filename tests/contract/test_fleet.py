"""Discovery, the doctor and other providers, against servers with and without each flag."""

import json
import logging

import pytest

from gateway.backends.http import Connection
from gateway.backends.vllm.backend import VllmBackend
from gateway.config.backends import BackendSettings
from gateway.config.capabilities import PartialCapabilities
from gateway.config.settings import Timeouts
from tests.contract.servers import LAUNCHES, version
from tests.support import media, replies
from tests.support.commands import COMMAND, run
from tests.support.media import part, user
from tests.support.serving import running_gateway, wait_until

ONE_EACH = {"image": 1, "video": 1, "audio": 1}
PARSERS = {"reasoning_parser": True, "tool_parser": True}
SPARK_VIDEO = {"server_video": {"fps": 2, "num_frames": 256}}
DEFAULTS = {
    "family": "nemotron-omni",
    "max_model_len": 131072,
    "limits": dict.fromkeys(ONE_EACH, 999),
    "reasoning_parser": False,
    "tool_parser": False,
    "thinking": True,
    "video_pruning_rate": 0,
    "server_video": {"num_frames": 32},
}
SETTINGS = {
    "bare": {"max_model_len": 16384, "limits": ONE_EACH},
    "parsers": PARSERS,
    "pruning": {"video_pruning_rate": 0.5, **SPARK_VIDEO},
    "no audio": {
        "limits": DEFAULTS["limits"] | {"audio": 0},
        "video_pruning_rate": 0.8,
        "server_video": {"fps": 1, "num_frames": 100},
        "thinking": False,
    },
    "recipe": {
        "max_model_len": 262144,
        "limits": {"image": 32, "video": 1, "audio": 8},
        **PARSERS,
        **SPARK_VIDEO,
    },
}
NO_PARSERS = {"reasoning parser", "tool parser", "chat template"}
FAULTS = {
    "bare": NO_PARSERS,
    "parsers": {"chat template"},
    "pruning": NO_PARSERS - {"chat template"},
    "no audio": {*NO_PARSERS, "audio extra", "local media"},
    "recipe": set(),
}
every_launch = pytest.mark.launch(*LAUNCHES)


def doctor(vllm, folder, *flags, **keys):
    config = folder / "fleet.yaml"
    config.write_text(json.dumps({"backends": [vllm.entry | keys]}))
    done = run(COMMAND, "doctor", "--config", config, "--json", *flags)
    (found,) = json.loads(done.stdout).values()
    assert done.returncode == any(each["verdict"] == "fault" for each in found)
    return found


def checks(found, verdict):
    return {each["check"] for each in found if each["verdict"] == verdict}


@every_launch
async def test_how_the_server_was_started_is_discovered_from_its_url_alone(vllm):
    backend = VllmBackend(Connection(BackendSettings(url=vllm.url), Timeouts()))
    try:
        found = await backend.discover((await backend.models())[0], PartialCapabilities())
        status = await backend.status()
    finally:
        await backend.close()
    expected = DEFAULTS | SETTINGS[vllm.name] | {"request_media_kwargs": vllm.takes_kwargs}
    assert found.capabilities.model_dump(include=set(expected), exclude_none=True) == expected
    assert found.version == version()
    assert found.complete is True
    assert found.capabilities.prefix_caching == (vllm.name == "recipe" or version() != "0.20.0")
    assert found.capabilities.cache_block_tokens == 4176  # assumed, as no worker enlarges it here
    assert status.started_at
    assert status.progress[0] > 0


@every_launch
def test_the_doctor_finds_just_the_faults_that_are_there(vllm, tmp_path, script):
    script(reply="At 7 seconds.")
    found = doctor(vllm, tmp_path)
    kwargs = set() if vllm.takes_kwargs else {"request kwargs"}
    assert checks(found, "fault") == FAULTS[vllm.name] | kwargs
    assert checks(found, "ok") >= {"image tokens", "video tokens", "clip, pruned", "output"}
    assert checks(found, "unknown") == set()
    sixteen_bits = version() == "0.20.0" and vllm.name != "recipe"
    assert "Mamba state" in checks(found, "note" if sixteen_bits else "ok")


@pytest.mark.launch("pruning")
def test_the_doctor_finds_a_config_that_is_wrong(vllm, tmp_path, script):
    script(reply="At 7 seconds.")
    found = doctor(vllm, tmp_path, video_pruning_rate=0, max_model_len=262144)
    assert checks(found, "fault") >= {"config", "video tokens"}
    assert sum(each["check"] == "config" for each in found) == 2


@pytest.mark.launch("bare", "parsers")
def test_the_doctor_finds_unk_output(vllm, tmp_path, script):
    script(reply="<unk>" * 100)
    last = doctor(vllm, tmp_path)[-1]
    assert last["check"] == "output"
    assert last["verdict"] == "fault"
    assert "UNK" in last["seen"]


@pytest.mark.launch("bare")
@pytest.mark.parametrize(("recall", "least"), [(6000, 5400), (10**6, 15_500)])
@pytest.mark.newest
def test_the_needle_search_finds_where_retrieval_ends(vllm, tmp_path, script, recall, least):
    script(recall=recall, reply="I do not know.")
    advice = doctor(vllm, tmp_path, "--needle")[-1]
    words = (advice["fix"] or advice["seen"]).partition("trusted_context: ")[2].split()
    assert least < int(words[0]) <= min(recall, 16384)


@pytest.mark.launch("bare")
def test_a_context_that_is_configured_wrongly_is_corrected_by_the_refusal(vllm):
    for fields in ({"max_tokens": 20_000}, {"max_tokens": 16_383}, {}):
        with running_gateway(backends=[vllm.entry | {"max_model_len": 131072}]) as client:
            clip = part("video", media.video(60, fps=4))
            reply = client.chat(user(clip), vllm_xargs={"reply": "ok"}, **fields)
            refused = fields.get("max_tokens", 0) > 16384 or vllm.takes_kwargs
            context = client.send("/v1/models").json["data"][0]["max_model_len"]
        assert reply.status == 200
        assert context == (16384 if refused else 131072)


@pytest.mark.launch("bare")
def test_only_failures_that_are_the_servers_own_open_the_breaker(vllm, script, caplog):
    def state():
        return client.send("/ready").json["backends"].popitem()[1]

    def chat_requests():
        return vllm.log.read_text().count("POST /v1/chat/completions")

    quick = {"breaker": {"cooldown_s": 0.2}, "timeouts": {"health_interval_s": 0.2}}
    with running_gateway(backends=[vllm.entry], **quick) as client:
        before = chat_requests()
        assert {client.chat(vllm_xargs={"fail_after": 0}).status for _ in range(3)} == {502}
        wait_until(lambda: chat_requests() == before + 4)
        assert state() == "up"
        assert not any(r.levelno > logging.INFO and "trial" in r.message for r in caplog.records)
        script(fail_after=0)
        assert {client.chat().status for _ in range(4)} == {502}
        wait_until(lambda: state() == "failing")
        script()
        wait_until(lambda: state() == "up")


@pytest.mark.launch("parsers")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.newest
def test_litellm_reaches_vllm_with_the_same_media_and_replies(vllm, stream):
    entry = {
        "litellm_model": "hosted_vllm/omni",
        "serves": "omni",
        "url": f"{vllm.url}/v1",
        "family": "nemotron-omni",
    }
    with running_gateway(backends=[entry]) as client:
        replies.assert_script(client, "call", stream=stream)
        clip = user(part("video", media.video(sound="tones")), part("image", media.image()))
        bare, reply = (client.chat(m, max_tokens=2).json for m in (user(), clip))
    grown = reply["usage"]["prompt_tokens"] - bare["usage"]["prompt_tokens"]
    assert grown == reply["gateway"]["media_tokens"] + 3
