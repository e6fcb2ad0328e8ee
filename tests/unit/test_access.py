"""Keys in the config, the arithmetic of their limits, and what workers divide and give way on."""

import hashlib
import pickle

import pytest

from gateway.access.rates import Charge, Standing, charged, cost_s, rate_headers, refusal
from gateway.cli.worker import share_of
from gateway.config.access import KeySettings
from gateway.config.changes import check_exposure
from gateway.config.load import load_settings
from gateway.errors import ConfigError
from gateway.fleet.peers import Use, ahead_of

SECRET = "sk-SECRET"
HASH = "sha256:" + hashlib.sha256(SECRET.encode()).hexdigest()


@pytest.fixture
def load(tmp_path):
    def load(text="", keys=""):
        (tmp_path / "a.yaml").write_text(f"backends: [{{url: 'http://gpu'}}]\n{text}")
        return load_settings(tmp_path / "a.yaml", {"OMNI_GATEWAY_KEYS": keys, "A": f"{SECRET}\n"})

    return load


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("keys: [{name: a, key: '${A}'}]", ""),
        (f"keys: [{{name: a, key: '{HASH.upper()}'}}]", ""),
        ("", f" José={SECRET},\nb=c2VjcmV0== "),
        ("keys:", f"a={HASH}"),
    ],
)
def test_only_a_keys_hash_is_kept(load, text, keys):
    settings = load(text, keys)
    assert settings.keys[0].key == HASH
    assert SECRET.encode() not in pickle.dumps(settings)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", SECRET, "entry 1 is not NAME=KEY"),
        ("", f"a=b,{SECRET}==", "entry 2 is not NAME=KEY"),
        (f"keys: [{SECRET}]", "", "should be a mapping"),
        (f"keys: {SECRET}", "", "should be a list"),
        ("keys: [{name: a, key: '${B:-}'}]", "", "no spaces"),
        (f"keys: [{{name: a, key: 'sha256:{SECRET}'}}]", "", "64 hex digits"),
        ("keys: [{name: a}]", "", "required"),
        ("keys:\n- name: a\n  key: b\n  models:\n  # - omni", "", "models: it has no value"),
        ("keys: [{name: 'a b', key: b}]", "", "the name goes in logs"),
        ("keys: [{name: a, key: b}]", "a=c", "two are called 'a'"),
        ("", f"a={SECRET},b={HASH}", "the same 'key'"),
        ("keys: [{name: a, key: b, max_concurrent: 0}]", "", "greater than 0"),
        ("keys: [{name: a, key: b, max_concurrent: 1}]\nserver: {workers: 2}", "", "redis.url"),
        ("local: {}\nserver: {workers: 2}", "", "one process"),
        (f"redis: {{url: 'http://:{SECRET}@a'}}", "", "write it like"),
        (f"redis: {{url: 'redis://:{SECRET}/b@a'}}", "", "percent-encoded"),
        ("redis: {url: 'redis://a?nonsense=1'}", "", "write it like"),
        ("server: {allowed_hosts: ['http://a']}", "", "write a host"),
    ],
)
def test_a_mistake_is_explained_without_the_secret(load, text, keys, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(text, keys)
    assert SECRET not in str(caught.value)


def test_a_key_or_the_flag_allows_any_address(load):
    for settings in load(keys="a=b"), load("server: {allow_anonymous: true}"):
        check_exposure(settings, loopback=False)
    with pytest.raises(ConfigError, match="allow-anonymous"):
        check_exposure(load(), loopback=False)


@pytest.mark.parametrize("most", [1, 3, 7, 60, 10_000])
def test_a_bucket_gives_exactly_its_limit_and_refills_when_it_says(most):
    key = KeySettings(name="a", key="b", requests_per_minute=most)
    standing, charge = Standing(), Charge(cost_s(1, most))
    for left in reversed(range(most)):
        standing = charged(standing, charge, 0)
        assert not standing.refused_by
        assert rate_headers(key, standing)["x-ratelimit-remaining-requests"] == str(left)
    wait_s = refusal(key, charged(standing, charge, 0), charge).retry_after_s
    assert wait_s == pytest.approx(60 / most)
    assert charged(standing.after(0.99 * wait_s), charge, 0).refused_by
    assert not charged(standing.after(wait_s), charge, 0).refused_by


@pytest.mark.parametrize(
    ("debt_s", "text"), [(0, "0s"), (0.02, "20ms"), (1.5, "1.5s"), (59.9999, "1m0s"), (360, "6m0s")]
)
def test_reset_times_are_written_as_openai_writes_them(debt_s, text):
    key = KeySettings(name="a", key="b", tokens_per_minute=10)
    assert rate_headers(key, Standing(0, debt_s))["x-ratelimit-reset-tokens"] == text


@pytest.mark.parametrize(("pool", "shares"), [(8, [3, 3, 2]), (2, [1, 1, 1])])
def test_workers_divide_the_media_pool(load, pool, shares):
    settings = load(
        f"server: {{workers: 3}}\nmedia: {{workers: {pool}, cache: {{memory_bytes: 9}}}}"
    )
    parts = [share_of(settings, slot).media for slot in range(3)]
    assert [(each.workers, each.cache.memory_bytes) for each in parts] == [(n, 3) for n in shares]


def test_a_process_gives_way_only_to_those_that_have_waited_longer():
    others = [Use(waits_s=[9, 1]), Use(waits_s=[5])]
    assert [ahead_of(Use(waits_s=own), others) for own in ([], [2, 0], [10])] == [3, 2, 0]
