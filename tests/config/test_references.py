"""scripts/make_references.py, which writes the references of config keys and commands."""

import shutil
import sys

import pytest

from gateway.core.validation import StrictModel
from scripts.make_references import UndocumentedError, configuration_page
from tests.support.commands import ROOT, run

PAGE = "Before\n<!-- generated: pool -->\nold\n<!-- end generated -->\nAfter\n"


class Pool(StrictModel):
    name: str
    """Either a | b."""

    max_bytes: int = 2**31
    """The largest
    body."""

    workers: int | None = None
    """Jobs at once.

    Default: one for each core.
    """


class Described(StrictModel):
    pool: Pool | None = None


class Undescribed(Described):
    bare: int = 1


class Unlisted(Described):
    pool_size: int = 1
    """Not in the section `pool`."""


class DefaultedTwice(Described):
    size: int = 1
    """A size.

    Default: 2.
    """


@pytest.fixture
def script(tmp_path):
    """The script in a copy of the project, whose pages it has just written."""
    for name in "scripts/make_references.py", "docs/configuration.md":
        (tmp_path / name).parent.mkdir()
        shutil.copy(ROOT / name, tmp_path / name)
    command = sys.executable, tmp_path / "scripts/make_references.py"
    run(*command, check=True)
    return command


def test_a_table_comes_from_the_model_and_the_prose_stays():
    assert configuration_page(PAGE, Described).splitlines() == [
        "Before",
        "<!-- generated: pool -->",
        "",
        "| Key | Default | Meaning |",
        "| --- | --- | --- |",
        r"| `pool.name` | required | Either a \| b |",
        "| `pool.max_bytes` | 2 GiB | The largest body |",
        "| `pool.workers` | one for each core | Jobs at once |",
        "",
        "<!-- end generated -->",
        "After",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Undescribed, "bare has no description"),
        (Unlisted, "no table has pool_size"),
        (DefaultedTwice, "size has a default in its model"),
        (Pool, "no key is left for 'pool'"),
    ],
)
def test_a_key_that_the_page_would_miss_or_misstate_is_refused(model, message):
    with pytest.raises(UndocumentedError, match=message):
        configuration_page(PAGE, model)


def test_the_pages_do_not_depend_on_the_terminal(script):
    terminal = {"COLUMNS": "40", "TERMINAL_WIDTH": "40", "FORCE_COLOR": "1", "LC_ALL": "C"}
    done = run(*script, "--check", env=terminal | {"OMNI_GATEWAY_URL": "http://127.0.0.1:1"})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["docs/configuration.md", "docs/commands.md"])
def test_the_check_names_a_stale_page_and_leaves_it_alone(script, tmp_path, name):
    stale = (tmp_path / name).read_text().replace("8080", "8081")
    (tmp_path / name).write_text(stale)
    done = run(*script, "--check")
    assert done.returncode == 1
    assert done.stderr == f"{name} is stale; run: .venv/bin/python scripts/make_references.py\n"
    assert (tmp_path / name).read_text() == stale
