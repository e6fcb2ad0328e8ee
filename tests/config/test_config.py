import re
from pathlib import Path

import pytest

from gateway.config.capabilities import Limits, PartialCapabilities
from gateway.config.load import load_settings
from gateway.config.profiles import profiles
from gateway.core.errors import ConfigError

ROOT = Path(__file__).parent.parent.parent
ONE = "backends:\n  - url: http://gpu:8000/v1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, environ=None, encoding="utf-8", **flags):
        (tmp_path / "fleet.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "fleet.yaml", environ or {}, **flags)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ONE + "    max_model_length: 5",
            "backends[0].max_model_length: unknown key; did you mean 'max_model_len'?",
        ),
        (
            ONE + "    limits: {images: 1}",
            "backends[0].limits.images: unknown key; did you mean 'image'?",
        ),
        (ONE + "port: 9", "port: unknown key; it belongs at server.port"),
        (
            ONE + "    profile: dgx_spark",
            "backends[0].profile: unknown profile 'dgx_spark'; did you mean 'dgx-spark'?",
        ),
        (
            ONE + "    family: x",
            "backends[0].family: unknown family 'x'; use one of: nemotron-omni",
        ),
        (ONE + "    max_model_len: 16k", "backends[0].max_model_len: should be a valid integer"),
        (ONE + "    max_model_len: yes", "backends[0].max_model_len: cannot be true"),
        (ONE + "    video_pruning_rate: 1", "video_pruning_rate: should be less than 1, not 1"),
        (ONE + "media: {video: {fps: 0}}", "media.video.fps: should be greater than 0"),
        (ONE + "media: 3", "media: should be a mapping"),
        (ONE + "    url: http://other", "line 3: 'url' is written twice"),
        (ONE + "  - url: http://gpu:8000", "2 are called 'gpu:8000'; give each its own 'name'"),
        (
            ONE + "    api_key: ${KEY}",
            "backends[0].api_key: the environment variable KEY is not set",
        ),
        (ONE + "\tname: a", "line 3"),
        (ONE.replace(": ", ":\xa0") + "    name: a", "non-breaking spaces"),
        (f"```yaml\n{ONE}```", "remove the ``` lines"),
        ("backends:\n  - name: a", "backends[0].url: this key is required"),
        (
            "backends:\n  - url: gpu:8000",
            "backends[0].url: not an http or https base URL; write it like",
        ),
        ("backends:\n  url: http://gpu", "backends: should be a list"),
        ("- url: http://gpu", "should be a mapping of keys"),
        ("", "pass --backend"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        ONE + "    api_key: [hunter2]",
        ONE + "    apikey: hunter2",
        ONE + "    api_key: hunter2: x",
        "backends:\n  - url: http://me:hunter2@gpu",
    ],
)
def test_an_error_never_shows_a_secret(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("fallback: true", "backends[0]: a fallback needs 'serves'"),
        ("video_as_images: true", "only for a backend with litellm_model"),
        ("speed: {decode_tps: 0}", "backends[0].speed.decode_tps"),
        ("decode_tps: 60", "it belongs at backends.speed.decode_tps"),
    ],
)
def test_routing_keys_that_cannot_work_are_refused(load, keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(f"{ONE}    {keys}")


def test_a_provider_needs_no_url_and_keeps_the_one_that_it_has(load):
    text = "backends: [{litellm_model: a/b}, {litellm_model: c/d, url: 'http://proxy'}]"
    found = [(each.label, each.url) for each in load(text).backends]
    assert found == [("a/b", ""), ("c/d", "http://proxy")]


def test_values_come_from_the_environment_as_text(load):
    text = ONE + "    api_key: ${KEY}\n    serves: $${a}\nserver:\n  port: ${PORT:-9000}\n"
    settings = load(text, {"KEY": "a: #b ${C}\n"})
    assert settings.backends[0].api_key.get_secret_value() == "a: #b ${C}"
    assert settings.backends[0].serves == "${a}"
    assert settings.server.port == 9000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(ONE.replace("\n", "\r\n"), encoding=encoding) == load(ONE)


@pytest.mark.parametrize(
    "url", ["http://gpu:8000", "http://gpu:8000/v1/", "http://gpu:8000/v1/chat/completions"]
)
def test_the_base_url_may_be_written_loosely(url):
    assert load_settings(None, {}, backend_urls=[url]).backends[0].url == "http://gpu:8000/v1"


def test_flags_add_backends_and_replace_keys(load):
    settings = load(
        ONE + "server: {port: 1, host: a}",
        backend_urls=["http://b"],
        overrides={"server": {"port": 2}},
    )
    assert [backend.label for backend in settings.backends] == ["gpu:8000", "b"]
    assert settings.server.host == "a"
    assert settings.server.port == 2


def test_a_configured_key_wins_then_a_discovered_one_then_the_profile():
    configured = PartialCapabilities(limits=Limits(image=4), tool_parser=False)
    discovered = PartialCapabilities(limits=Limits(image=2, audio=0), tool_parser=True)
    capabilities = configured.over(discovered).over(profiles()["dgx-spark"].backend)
    assert capabilities.limits == Limits(image=4, audio=0, video=1)
    assert capabilities.tool_parser is False
    assert capabilities.reasoning_parser is True


@pytest.mark.parametrize("file", sorted(ROOT.glob("config/*.yaml")), ids=lambda file: file.name)
def test_the_example_configs_load(file):
    settings = load_settings(file, {"B200_API_KEY": "secret"})
    assert settings.backends or settings.local


def test_every_profile_is_documented():
    assert all(f"`{name}`" in (ROOT / "docs/backends.md").read_text() for name in profiles())
