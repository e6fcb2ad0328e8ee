"""Which objects an s3:// URL may name."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.config import fields
from gateway.config.media import FetchSettings
from gateway.core.errors import MediaError
from gateway.media.bucket_rules import BucketRules

RULES = BucketRules(
    ["s3://videos/public/", "s3://videos/my clips", "s3://all"], "s3://all/gw/store"
)


@pytest.mark.parametrize(
    ("url", "keys"),
    [
        ("s3://videos/public/a.mp4", ["public/a.mp4"]),
        ("S3://videos/public/a.mp4", ["public/a.mp4"]),
        ("s3://videos/public/é #1?+.mp4", ["public/é #1?+.mp4"]),
        ("s3://videos/public/..a/100%", ["public/..a/100%"]),
        ("s3://videos/public/a%20b", ["public/a%20b", "public/a b"]),
        ("s3://videos/my%20clips/a", ["my clips/a"]),
        ("s3://videos/public/https%3A%2F%2Fa", ["public/https%3A%2F%2Fa"]),
        ("s3://videos/public/%ff%00", ["public/%ff%00"]),
        ("s3://all/gw/store-2/a", ["gw/store-2/a"]),
        ("s3://all/gw/a", ["gw/a"]),
    ],
)
def test_an_allowed_key_is_read_as_written_and_then_as_decoded(url, keys):
    assert [name.key for name in RULES.objects_for(url)] == keys


@pytest.mark.parametrize(
    "path",
    [
        "videos/public-not/a",
        "videos/Public/a",
        "videos/public%2Fa",
        "videos/a",
        "videos-2/public/a",
        "Videos/public/a",
        "all/gw/store",
        "all/gw/store/files/a",
        "all/GW/Store/a",
        "all/gw/%73tore/a",
        "all/gw/%2573tore/a",
        "all/gw%2Fstore/a",
        "all/gw\\store/a",
    ],
)
def test_other_prefixes_and_the_store_get_the_same_refusal(path):
    with pytest.raises(MediaError, match="is not among the objects that media"):
        RULES.objects_for(f"s3://{path}")


@pytest.mark.parametrize(
    "path",
    [
        "videos/public/../a",
        "videos/public/%2e%2E/a",
        "videos/public/..%2Fa",
        "videos/public/..\\a",
        "all/./gw/store/a",
        "all//gw/store/a",
        "all/gw//store/a",
        "all/a\n",
        "all/\ud800",
        "all/folder/",
        "all",
        "",
        "all:9000/a",
        "me@all/a",
        pytest.param("all/" + "é" * 513, id="long"),
    ],
)
def test_a_url_that_names_no_one_object_is_refused(path):
    with pytest.raises(MediaError, match="cannot be read"):
        RULES.objects_for(f"s3://{path}")


def test_a_store_with_no_prefix_takes_its_whole_bucket():
    with pytest.raises(MediaError):
        BucketRules(["s3://all/videos"], "s3://all").objects_for("s3://all/videos/a")


PIECES = ["/", "/", "gw", "store", "gw/store", "a", ".", "..", "%2e", "%2F", "%25", "%67w", " "]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_no_spelling_leaves_its_prefix_or_reaches_the_store(path):
    for prefix in "all/", "videos/public":
        with suppress(MediaError):
            for bucket, key in RULES.objects_for(f"s3://{prefix}{path}"):
                segments = key.split("/")
                assert not {"", ".", ".."} & set(segments)
                assert segments[:2] != ["gw", "store"]
                assert bucket == "all" or segments[0] == "public"


@pytest.mark.parametrize("entry", ["videos", "s3://", "s3://videos/*", "s3://videos/a/../b"])
def test_a_mistyped_prefix_is_refused_in_the_config(entry):
    with pytest.raises(ValidationError, match="allow_buckets"):
        FetchSettings(allow_buckets=[entry])


def test_a_missing_extra_gets_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(fields, "find_spec", lambda _: None)
    with pytest.raises(ValidationError, match=r"pip install '\.\[s3\]'"):
        FetchSettings(allow_buckets=["s3://videos"])
