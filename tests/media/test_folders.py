"""file:// URLs. Every file that these tests name is one that they made."""

import os

import pytest

from gateway.core.errors import MediaError
from gateway.media.folders import copy_in, locate
from tests.support import media
from tests.support.media import part, user
from tests.support.stand_in import StandIn


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("files").resolve()
    for folder in ("shared/deep", "shared-not"):
        (root / folder).mkdir(parents=True)
        (root / folder / "a #1.jpg").write_bytes(media.image())
    (root / "shared/large.jpg").write_bytes(media.image() + bytes(600_000))
    (root / "shared/inward").symlink_to(root / "shared/deep")
    (root / "shared/outward").symlink_to(root / "shared-not")
    (root / "shared/loop").symlink_to(root / "shared/loop")
    (root / "alias").symlink_to(root / "shared")
    os.mkfifo(root / "shared/pipe")
    return root


@pytest.fixture(scope="module")
def local(module_start, root):
    fetch = {"allow_folders": [root / "alias"], "max_bytes": 10**6}
    return module_start(StandIn(), media={"fetch": fetch})


@pytest.mark.parametrize("path", ["shared/deep", "alias/inward", "shared-not/../shared/deep"])
def test_a_file_inside_a_folder_is_read(local, root, path):
    reply = local.plan(user(part("image", f"file://{root}/{path}/a%20%231.jpg")))
    assert reply.json["media"][0]["width"] == 320


@pytest.mark.parametrize(
    "path",
    [
        "shared-not/a%20%231.jpg",
        "shared/../shared-not/a%20%231.jpg",
        "shared/%2e%2e/shared-not/a%20%231.jpg",
        "shared/outward/a%20%231.jpg",
        "shared-not/missing",
        "shared/missing",
        "shared/deep",
        "shared/pipe",
        "shared/loop",
        "shared/%00",
    ],
)
def test_anything_else_gets_one_and_the_same_refusal(local, root, path):
    message = local.refusal(user(part("image", f"file://{root}/{path}")))
    assert message.endswith("names no readable file inside media.fetch.allow_folders.")


def test_the_limit_on_size_is_for_all_of_a_requests_urls(local, root):
    large = part("image", f"file://{root}/shared/large.jpg")
    assert local.plan(user(large)).status == 200
    assert "media.fetch.max_bytes" in local.refusal(user(large, large))


def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(root, tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "a #1.jpg").write_bytes(b"mine")
    found = locate(f"file://{inner}/a #1.jpg", [tmp_path.resolve()])
    inner.rename(tmp_path / "moved")
    inner.symlink_to(root / "shared-not")
    with pytest.raises(MediaError):
        copy_in(*found, tmp_path / "out")
