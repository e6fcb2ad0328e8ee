"""A scratch folder that goes is made again, and one that cannot be is a clear 503."""

import shutil

import pytest

from tests.support import media
from tests.support.media import part, user
from tests.support.serving import wait_until
from tests.support.stand_in import StandIn


def photo(number):
    return user(part("image", media.image(number=number)))


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "folders/spool").mkdir(parents=True)
    return tmp_path / "folders"


@pytest.fixture
def gateway(start, folders):
    return start(
        StandIn(),
        server={"spool_dir": folders / "spool"},
        store={"dir": folders / "store"},
        media={"cache": {"dir": folders / "cache"}},
    )


def test_deleted_folders_are_made_again(gateway, folders):
    shutil.rmtree(folders)
    assert gateway.chat(photo(1)).status == 200
    assert gateway.form("/v1/files", ("file", ("a.txt", b"Some words"))).status == 200
    assert {folder.name for folder in folders.iterdir()} == {"spool", "store", "cache"}
    assert (folders / "spool").stat().st_mode & 0o077 == 0


def test_a_spool_that_cannot_be_written_is_a_503_until_it_can(gateway, folders):
    (folders / "spool").rmdir()
    (folders / "spool").touch()
    refused, ready = gateway.chat(photo(1)), gateway.send("/ready")
    assert refused.status == 503
    assert "server.spool_dir" in refused.json["error"]["message"]
    assert ready.status == 503
    assert ready.json["spool"] == "unwritable"
    assert gateway.chat().status == 200
    (folders / "spool").unlink()
    assert gateway.send("/ready").status == 200
    assert gateway.chat(photo(1)).status == 200
    wait_until(lambda: not any((folders / "spool").iterdir()))


def test_workers_go_on_counting_when_their_metrics_are_deleted_with_the_spool(launch, stand_ins):
    gateway = launch(backends=stand_ins()[1], server={"workers": 2})
    shutil.rmtree(gateway.spool)
    assert gateway.chat(photo(1)).status == 200
    wait_until(lambda: gateway.metric("config_ok"))
    assert "Traceback" not in gateway.log
