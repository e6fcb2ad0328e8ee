"""The load generators that people point at vLLM. Only their counts are checked, never times."""

import json

import pytest
from aiohttp import web

from tests.contract.servers import FRONT, environment, python
from tests.support.commands import succeed
from tests.support.serving import WebServer

TOKENS = 16


@pytest.fixture(autouse=True)
def _talkative(script):
    script(reply="Paris, I think. </think>" + "It is a fine city. " * 20)


def test_llama_benchy(gateway, model, tool, offline, tmp_path):
    async def book(_):
        return web.Response(text="The tide came in, and the boats went out. " * 2000)

    library, result = WebServer([web.get("/", book)]).start(), tmp_path / "result.json"
    try:
        output = succeed(
            tool("llama-benchy", "0.4.0"),
            *(f"--base-url={gateway.url}/v1", "--model=omni", f"--tokenizer={model}"),
            *(f"--book-url={library.url}", "--pp=256", f"--tg={TOKENS}", "--runs=2"),
            *(
                "--concurrency=2",
                "--exit-on-first-fail",
                "--format=json",
                f"--save-result={result}",
            ),
            env=offline,
        )
    finally:
        library.stop()
    assert "Coherence test PASSED" in output
    (figures,) = json.loads(result.read_text())["benchmarks"]
    assert len(figures["tg_throughput"]["values"]) == 2


@pytest.mark.parametrize("endpoint", ["chat", "completions", "responses"])
def test_aiperf(gateway, model, tool, offline, tmp_path, script, endpoint):
    if endpoint == "responses":  # it reads no usage from a response that max_output_tokens cut
        script(reply="So</think>" + " word" * (TOKENS - 3))
    pictures = ["--image-width-mean=320", "--image-height-mean=180"] * (endpoint != "completions")
    succeed(
        *(tool("aiperf", "0.13.0"), "profile", f"--url={gateway.url}", "--model=omni"),
        *(f"--tokenizer={model}", f"--endpoint-type={endpoint}", "--streaming", *pictures),
        *("--request-count=6", "--concurrency=2", "--isl=64", f"--osl={TOKENS}", "--ui=none"),
        *("--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"),
        "--tokenizer-trust-remote-code",
        f"--artifact-dir={tmp_path}",
        env=offline | {"HF_HUB_OFFLINE": ""},  # offline, it takes a folder for a hub's name
        cwd=tmp_path,
    )
    figures = json.loads((tmp_path / "profile_export_aiperf.json").read_text())
    assert figures["request_count"]["avg"] == 6
    assert figures["error_summary"] == []
    assert figures["output_sequence_length"]["avg"] == TOKENS


@pytest.mark.parametrize(
    ("kind", "route"), [("openai", "completions"), ("openai-chat", "chat/completions")]
)
def test_vllm_bench_serve(gateway, model, offline, tmp_path, kind, route):
    succeed(
        *(python(), FRONT / "front.py", "bench", "serve", f"--base-url={gateway.url}"),
        *(f"--backend={kind}", f"--endpoint=/v1/{route}", "--model=omni", f"--tokenizer={model}"),
        *("--trust-remote-code", "--dataset-name=random", "--random-input-len=64"),
        *(f"--random-output-len={TOKENS}", "--num-prompts=6", "--save-result"),
        "--result-filename=result.json",
        env=environment(model.parent) | offline,
        cwd=tmp_path,
    )
    figures = json.loads((tmp_path / "result.json").read_text())
    assert figures["completed"] == 6
    assert figures["total_output_tokens"] == 6 * TOKENS
