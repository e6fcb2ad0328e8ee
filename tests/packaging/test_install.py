"""The project runs when installed away from its checkout. These tests download packages."""

import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, run, serving, succeed
from tests.support.stand_in import StandIn

UV = Path(sys.executable).with_name("uv")
PINNED = f"--constraint={ROOT / 'constraints.txt'}"
VENDOR = ROOT / "gateway/server/static/vendor"


def wheel(folder):
    succeed(UV, "build", "--quiet", f"--out-dir={folder}", ROOT)  # by way of the source archive
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_gateway_serves_a_video(tmp_path, source):
    venv = tmp_path / "venv"
    succeed(UV, "venv", f"--python={sys.executable}", venv)
    succeed(UV, "pip", "install", f"--python={venv}", PINNED, source(tmp_path))
    installed = succeed(UV, "pip", "freeze", f"--python={venv}")
    assert "torch" not in installed
    assert "librosa" not in installed
    assert "litellm" not in installed

    licences = venv.glob("lib/*/*/omni_gateway-*.dist-info/licenses/**/*LICENSE*")
    vendored = {file.name for file in VENDOR.glob("*.txt")}
    assert {file.name for file in licences} == {"LICENSE", *vendored}

    (kernel,) = venv.glob("lib/*/*/gateway/media/nvdec/scale.ptx")
    assert kernel.read_bytes() == (ROOT / "gateway/media/nvdec/scale.ptx").read_bytes()

    command, (sample,) = venv / "bin/omni-gateway", venv.glob("lib/*/*/gateway/cli/sample.mp4")
    assert "pip install '.[local]'" in run(command, "serve", "--local", "--port=0").stderr
    (tmp_path / "hosted.yaml").write_text("backends: [{litellm_model: a/b}]")
    assert "'.[hosted]'" in run(command, "serve", "--config", tmp_path / "hosted.yaml").stderr
    more = "redis: {url: 'redis://a'}\ntelemetry: {traces: true}\nstore: {url: 's3://bucket'}"
    (tmp_path / "more.yaml").write_text(more)
    refusal = run(command, "serve", "--config", tmp_path / "more.yaml").stderr
    assert "'.[redis]'" in refusal
    assert "'.[otel]'" in refusal
    assert "'.[s3]'" in refusal
    assert "'.[s3]'" in run(command, "copy-store", tmp_path, "s3://bucket").stderr
    assert "vllm serve" in succeed(command, "recipe", "b200")
    backend = StandIn().start()
    (tmp_path / "fleet.yaml").write_text(
        f"backends: [{{url: '{backend.url}', profile: dgx-spark}}]"
    )
    try:
        flags = "--config=fleet.yaml", "--workers=2"
        with serving(*flags, log=tmp_path / "log", command=command, start_s=300) as (client, _):
            assert succeed(command, "ask", f"--url={client.url}", sample, "What?") == "Hello.\n"
            recording = "file", ("a.mp4", sample.read_bytes())
            words = ("response_format", "verbose_json"), ("timestamp_granularities[]", "word")
            refused = client.form("/v1/audio/transcriptions", recording, *words)
            assert "pip install '.[align]'" in refused.json["error"]["message"]
            pages = (
                "/",
                "/static/playground/main.js",
                "/openapi.json",
                "/static/swagger/swagger-ui.css",
            )
            assert all(map(client.answers, pages))
            assert all(client.answers(f"/static/vendor/{file.name}") for file in VENDOR.iterdir())
    finally:
        backend.stop()


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_dependency_has_a_wheel(machine, python):
    target = f"--python-platform={machine}-manylinux_2_28", f"--python-version={python}"
    in_image = "--extra=otel", "--extra=redis", "--extra=s3", ROOT / "pyproject.toml"
    resolved = succeed(UV, "pip", "compile", *target, "--only-binary=:all:", PINNED, *in_image)
    assert "\nav==" in resolved
