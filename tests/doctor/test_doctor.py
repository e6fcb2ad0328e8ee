"""`doctor`, against stand-ins whose "model" reads what it is sent."""

import json
import logging
import re

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from tests.support.discoverable import CACHE_CONFIG, DiscoverableStandIn
from tests.support.faults import streams
from tests.support.serving import free_port
from tests.support.stand_in import delta

HEALTHY = {"parsers": True, "server_video": {"fps": 2, "num_frames": 256}}


class RetrievingStandIn(DiscoverableStandIn):
    """Says when red first shows, or reads back a code from a prompt that is short enough."""

    needs_frames, recall = 0, None

    def _check_length(self, body, seen):
        """Counts the same JSON around the text, with or without media."""
        parts = body["messages"][0]["content"]
        text = parts if isinstance(parts, str) else parts[-1]["text"]
        return super()._check_length(body | {"messages": [{"content": text}]}, seen) + len(seen)

    async def _reply(self, request, body, prompt_tokens):
        thinking = (body.get("chat_template_kwargs") or {}).get("enable_thinking", True)
        answer = "Hm"
        for item in self.seen:
            red = (
                p.convert("RGB").getpixel((p.width * 2 // 3, p.height // 2)) for p in item.pictures
            )
            times = [t for t, (r, g, _) in zip(item.times, red, strict=False) if r > 2 * g]
            if times and len(item.times) >= self.needs_frames:
                answer = f"\x1b[2J[bold]At {times[0]:g} s"
        if self.recall and prompt_tokens <= self.recall[thinking]:
            answer = "".join(re.findall(r"\d{6}", str(body["messages"])))
        body["vllm_xargs"] = {"reply": "Hm.</think>" * thinking + answer}
        return await super()._reply(request, body, prompt_tokens)


@pytest.fixture(autouse=True)
def _log_level(caplog):
    """The doctor quiets the gateway's log. This has pytest restore its level for other tests."""
    caplog.set_level(logging.NOTSET, "gateway")


@pytest.fixture
def doctor(tmp_path):
    def doctor(server, *flags, **keys):
        config = tmp_path / "fleet.yaml"
        config.write_text(json.dumps({"backends": [{"url": server.start().url, **keys}]}))
        try:
            done = CliRunner().invoke(app, ["doctor", f"--config={config}", *flags])
        finally:
            server.stop()
        assert isinstance(done.exception, SystemExit | None), done.exception
        return done

    return doctor


def faults(done):
    (found,) = json.loads(done.stdout).values()
    fixes = {each["check"]: each["fix"] for each in found if each["verdict"] == "fault"}
    assert done.exit_code == bool(fixes)
    return fixes


def test_a_healthy_backend_passes_and_both_answers_are_shown(doctor):
    done = doctor(RetrievingStandIn(**HEALTHY))
    assert done.exit_code == 0, done.stdout
    assert done.stdout.splitlines()[-1] == "No faults found.", done.stdout
    assert done.stdout.count("[bold]At 7 s") == 2
    assert "\x1b" not in done.stdout
    unpruned, pruned = map(int, re.findall(r"From (\d+) tokens", done.stdout))
    assert pruned < unpruned / 2


def test_each_fault_comes_with_its_fix(doctor):
    server = RetrievingStandIn(
        media_kwargs=False, audio_extra=False, folder="/srv", limits={"image": 1}
    )
    server.prints_lists = True
    fixes = faults(doctor(server, "--json", limits={"image": 4}, video_pruning_rate=0.5))
    words = {
        "config": "from the config",
        "reasoning parser": "--reasoning-parser nemotron_v3",
        "tool parser": "--tool-call-parser qwen3_coder",
        "audio extra": "vllm[audio]",
        "request kwargs": "--trust-request-mm-kwargs",
        "chat template": "--chat-template-content-format string",
        "local media": "Remove --allowed-local-media-path",
        "video tokens": "video_pruning_rate",
    }
    assert fixes.keys() == words.keys()
    assert all(words[check] in fix for check, fix in fixes.items())


def cache_findings(doctor, labels, **keys):
    server = RetrievingStandIn(**HEALTHY, limits=dict.fromkeys(("image", "video", "audio"), 0))
    server.cache_config = CACHE_CONFIG | labels
    done = doctor(server, "--json", **keys)
    assert faults(done) == {}
    (found,) = json.loads(done.stdout).values()
    return {each["check"]: each for each in found}


@pytest.mark.parametrize(
    ("labels", "warned"),
    [
        ({}, True),
        ({"mamba_ssm_cache_dtype": "float16", "mamba_cache_dtype": "float32"}, True),
        ({"mamba_ssm_cache_dtype": "float32"}, False),
        ({"mamba_cache_dtype": "float32"}, False),
    ],
)
def test_mamba_state_of_16_bits_gets_a_warning(doctor, labels, warned):
    finding = cache_findings(doctor, labels)["Mamba state"]
    assert finding["verdict"] == ("note" if warned else "ok")
    assert ("--mamba-ssm-cache-dtype float32" in finding["fix"]) == warned


@pytest.mark.parametrize(
    ("labels", "keys", "verdict", "words"),
    [
        ({"enable_prefix_caching": False}, {}, "note", "Off"),
        ({}, {}, "ok", "assumes 4176"),
        ({}, {"cache_block_tokens": 2128}, "ok", "assumes 2128"),
        ({"block_size": 2096}, {}, "ok", "blocks of 2096"),
        ({"block_size": 2096}, {"cache_block_tokens": 16}, "note", "Routing assumes 16"),
    ],
)
def test_the_prefix_cache_is_shown_with_its_block(doctor, labels, keys, verdict, words):
    finding = cache_findings(doctor, labels, **keys)["prefix cache"]
    assert finding["verdict"] == verdict
    assert words in finding["seen"]


def test_a_model_that_misses_the_event_only_when_pruned_is_a_fault(doctor):
    server = RetrievingStandIn(**HEALTHY)
    server.needs_frames = 24
    assert faults(doctor(server, "--json")) == {"clip, pruned": "Set media.video.prune to false."}


def test_unk_output_is_a_fault(doctor):
    server = RetrievingStandIn(**HEALTHY)
    server.answer = streams(delta("length", content="<unk>" * 24))
    assert "--moe-backend" in faults(doctor(server, "--json"))["output"]


def test_the_needle_search_suggests_both_limits(doctor):
    server = RetrievingStandIn(**HEALTHY)
    server.recall = {False: 40_000, True: 9000}
    done = doctor(server, "--needle", trusted_context=2000)
    found = re.search(r"trusted_context: (\d+), and thinking_off_above: (\d+)", done.stdout)
    assert 35_000 < int(found[1]) <= 40_000
    assert 7900 < int(found[2]) <= 9000
    assert "thinking on" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--backend={url}"], 1, "Cannot connect"),
        (["--backend={url}", "--needle"], 1, "Cannot connect"),
        ([], 2, "say what to check"),
        (["--backend={url}", "--name=other"], 2, "no backend is called"),
        (["--backend={url}", "--max-context=4096"], 2, "is for --needle"),
    ],
)
def test_mistakes_are_explained(flags, status, words):
    url = f"http://127.0.0.1:{free_port()}"
    done = CliRunner().invoke(app, ["doctor", *(flag.format(url=url) for flag in flags)])
    assert done.exit_code == status
    assert words in done.output
