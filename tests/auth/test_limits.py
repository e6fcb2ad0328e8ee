"""Keys in the config, the arithmetic of their limits, and how workers share the pool and slots."""

import hashlib
import pickle

import pytest

from gateway.auth.rates import BucketState, Charge, apply_charge, cost_s, limit_error, rate_headers
from gateway.config.auth import KeySettings
from gateway.config.changes import check_exposure
from gateway.config.load import load_settings
from gateway.core.errors import ConfigError
from gateway.server.process import worker_settings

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


@pytest.mark.parametrize("maximum", [1, 3, 7, 60, 10_000])
def test_a_bucket_gives_exactly_its_limit_and_refills_when_it_says(maximum):
    key = KeySettings(name="a", key="b", requests_per_minute=maximum)
    bucket, charge = BucketState(), Charge(cost_s(1, maximum))
    for left in reversed(range(maximum)):
        bucket = apply_charge(bucket, charge, 0)
        assert not bucket.refused_by
        assert rate_headers(key, bucket)["x-ratelimit-remaining-requests"] == str(left)
    wait_s = limit_error(key, apply_charge(bucket, charge, 0), charge).retry_after_s
    assert wait_s == pytest.approx(60 / maximum)
    assert apply_charge(bucket.after(0.99 * wait_s), charge, 0).refused_by
    assert not apply_charge(bucket.after(wait_s), charge, 0).refused_by


@pytest.mark.parametrize(
    ("debt_s", "text"), [(0, "0s"), (0.02, "20ms"), (1.5, "1.5s"), (59.9999, "1m0s"), (360, "6m0s")]
)
def test_reset_times_are_written_as_openai_writes_them(debt_s, text):
    key = KeySettings(name="a", key="b", tokens_per_minute=10)
    assert rate_headers(key, BucketState(0, debt_s))["x-ratelimit-reset-tokens"] == text


@pytest.mark.parametrize(("pool", "shares"), [(8, [3, 3, 2]), (2, [1, 1, 1])])
def test_workers_divide_the_media_pool(load, pool, shares):
    settings = load(
        f"server: {{workers: 3}}\nmedia: {{workers: {pool}, cache: {{memory_bytes: 9}}}}"
    )
    parts = [worker_settings(settings, slot).media for slot in range(3)]
    assert [(each.workers, each.cache.memory_bytes) for each in parts] == [(n, 3) for n in shares]
