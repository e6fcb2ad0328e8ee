"""Buckets open from the AWS_* variables, and a failure is worded with no secret in it."""

import pytest

from gateway import s3
from gateway.core.s3_urls import split_url
from tests.support.s3 import KEY_ID, hang, s3_error


def failure(name, silence_s=30):
    with pytest.raises(s3.client_errors()) as raised:
        s3.open_bucket(name, policy=s3.RetryPolicy(silence_s, retries=0)).get("a")
    return raised.value


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("s3://videos", ("videos", "")),
        ("s3://videos/", ("videos", "")),
        ("S3://videos/a/b/", ("videos", "a/b")),
        ("s3://videos/a b/é%20?#", ("videos", "a b/é%20?#")),
    ],
)
def test_a_url_is_split_as_written(url, parts):
    assert split_url(url) == parts


@pytest.mark.parametrize(
    "url",
    [
        *("s3://", "videos/a", "gs://videos", "s3://id:secret@videos", "s3://videos:9000/a"),
        *("s3://videos//", "s3://videos/a//b", "s3://videos/a/../b", "s3://videos/a\n"),
    ],
)
def test_a_url_that_could_be_misread_is_refused(url):
    with pytest.raises(ValueError, match="path"):
        split_url(url)


def test_variables_may_be_empty_or_end_in_a_newline(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"{KEY_ID}\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "")
    bucket.put("a b/é%20?#/c", b"found")
    assert s3.open_bucket(bucket.name, "a b/é%20?#").get("c").bytes() == b"found"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9"}, "AWS_ENDPOINT_URL must be a URL"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "set both"),
        ({"AWS_ACCESS_KEY_ID": "a\nb"}, "AWS_ACCESS_KEY_ID has a space"),
        ({"AWS_ACCESS_KEY_ID": "other"}, "InvalidAccessKeyId; check AWS_ACCESS_KEY_ID"),
        ({"AWS_CA_BUNDLE": "/no/such/file"}, "AWS_CA_BUNDLE"),
    ],
)
def test_a_wrong_variable_is_named(bucket, monkeypatch, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    reason = s3.failure_reason(failure(bucket.name))
    assert words in reason
    assert KEY_ID not in reason


@pytest.mark.parametrize(("profile", "words"), [("", "no credentials"), ("work", "AWS_PROFILE")])
def test_missing_credentials_are_named_before_any_request(bucket, monkeypatch, profile, words):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(s3.S3SetupError, match=words):
        s3.open_bucket(bucket.name)


def test_only_a_missing_key_is_missing(bucket):
    assert s3.is_missing_key(failure(bucket.name))
    assert not s3.is_missing_key(failure("no-such-bucket"))


def test_each_kind_of_outage_has_its_reason(bucket):
    async def busy(*_):
        return s3_error(503, "SlowDown")

    bucket.server.fault = busy
    assert s3.failure_reason(failure(bucket.name)) == "S3 answered SlowDown"
    bucket.server.fault = hang
    assert s3.failure_reason(failure(bucket.name, 0.05)) == "S3 did not answer in time"
    bucket.server.stop()
    assert s3.failure_reason(failure(bucket.name)) == "the connection to S3 failed"
