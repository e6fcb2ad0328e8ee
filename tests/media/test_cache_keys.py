"""A cache key changes with what affects a job's output, and with nothing else."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from gateway.config.media import CacheSettings
from gateway.core.principal import ANONYMOUS
from gateway.media.cache.cache import Cache
from gateway.media.cache.keys import JOB_VERSIONS, key_for, library_versions
from tests.media.code_digests import RECORD, ROOT, current_digests, digest

DOCUMENT_JOBS = ("analyse_document", "analyse_page", "count_pages")


def all_keys():
    return {job: key_for(job, "argument") for job in JOB_VERSIONS}


def changed(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


def test_a_release_that_changes_other_code_keeps_every_key(tmp_path):
    package = shutil.copytree(ROOT / "gateway", tmp_path / "gateway")
    with (package / "__init__.py").open("a") as file:
        file.write('__version__ = "99.0"\n')
    with (package / "core/errors.py").open("a") as file:
        file.write("class NewError(Exception): ...\n")
    script = (
        "import gateway; from gateway.media.cache.keys import *;"
        "print(gateway.__version__, *(key_for(job, 'argument') for job in JOB_VERSIONS))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    version, *new_keys = printed.split()
    assert version == "99.0"
    assert new_keys == list(all_keys().values())


def test_jobs_with_the_same_arguments_have_different_keys():
    assert len(set(all_keys().values())) == len(JOB_VERSIONS)


@pytest.mark.parametrize("job", JOB_VERSIONS)
def test_a_new_output_version_changes_only_that_jobs_key(monkeypatch, job):
    before, old = all_keys(), JOB_VERSIONS[job]
    monkeypatch.setitem(JOB_VERSIONS, job, old._replace(output=old.output + 1))
    assert changed(before, all_keys()) == {job}


@pytest.mark.parametrize(
    ("library", "jobs"),
    [
        (
            "av",
            {
                "probe",
                "index_video",
                "scan_segment",
                "analyse_video",
                "analyse_audio",
                "render_media",
            },
        ),
        ("pypdfium2", {*DOCUMENT_JOBS, "render_media"}),
        ("charset-normalizer", {*DOCUMENT_JOBS, "analyse_text"}),
    ],
)
def test_a_new_decoder_changes_only_the_keys_of_jobs_that_use_it(monkeypatch, library, jobs):
    before = all_keys()
    monkeypatch.setitem(library_versions(), library, "99.0")
    assert changed(before, all_keys()) == jobs


def test_every_library_is_named_as_it_is_installed():
    assert {name for name, version in library_versions().items() if not version} <= {"decord2"}


@dataclass
class OldResult:
    width: int


@dataclass
class NewResult:
    width: int
    height: int


@pytest.mark.parametrize("off", ["memory_bytes", "disk_bytes"])
async def test_an_entry_of_an_outdated_type_is_a_miss_and_is_replaced(tmp_path, off):
    cache = Cache(CacheSettings(dir=tmp_path / "cache", **{off: 0}))
    key, runs = key_for("probe"), []

    async def old_job():
        (tmp_path / "old").write_text("outdated")
        return OldResult(1)

    async def new_job():
        runs.append("new")
        return NewResult(2, 3)

    await cache.get(key, OldResult, tmp_path / "old", old_job, ANONYMOUS)
    for out in (tmp_path / "miss", tmp_path / "hit"):
        assert await cache.get(key, NewResult, out, new_job, ANONYMOUS) == NewResult(2, 3)
        assert out.read_text() == ""
    assert runs == ["new"]
    cache.close()


def test_output_versions_were_reviewed_since_the_codecs_changed():
    modules = sorted(changed(json.loads(RECORD.read_text()), current_digests()))
    assert not modules, (
        f"Code behind the media cache changed: {', '.join(modules)}.\n"
        "1. If a job may now give another result for the same arguments, raise its number in "
        "JOB_VERSIONS (gateway/media/cache/keys.py), or upgraded gateways serve the old result.\n"
        "2. Either way, run: python -m tests.media.code_digests"
    )


def test_the_digest_sees_code_and_not_prose():
    code = digest("def f(x):\n    return x + 1")
    assert digest('"""Doc."""\ndef f(x):\n    """Doc."""\n    return (x+1)  # why') == code
    assert digest("def f(x):\n    return x + 2") != code
