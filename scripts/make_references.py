"""Write the key tables of docs/configuration.md, and docs/commands.md, from the code.

With --check, write nothing, and exit with 1 if a page is stale.

In docs/configuration.md only the text between a pair of markers is replaced:

    <!-- generated: routing breaker -->
    <!-- end generated -->

The first marker lists keys or sections, in the order of the table. Every key must have a
description and be in a table.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from typer import Typer
from typer.main import get_command

from gateway.cli.main import app
from gateway.config.docstrings import field_docstrings
from gateway.config.settings import Settings
from gateway.core.validation import section_in

ROOT = Path(__file__).resolve().parent.parent
COMMAND = ".venv/bin/python scripts/make_references.py"
HELP_COLUMNS = 100
DAY_S = 86_400
_REGION = re.compile(r"(<!-- generated: ([\w. ]+) -->\n).*?(<!-- end generated -->)", re.DOTALL)
_COMMANDS_INTRODUCTION = """\
# Commands

<!-- scripts/make_references.py writes this page, from the help in gateway/cli/main.py. -->

This is the `--help` of every command. [Configuration](configuration.md) lists the keys of the
config file.
"""


class UndocumentedError(Exception):
    """A key cannot be put in the reference. The message says what to change."""


def configuration_page(page: str, root: type[BaseModel]) -> str:
    """Return `page` with each marked region replaced by its table of the keys of `root`."""
    rows = dict(_rows(root))

    def fill(region: re.Match[str]) -> str:
        table = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
        for name in region[2].split():
            keys = [key for key in rows if f"{key}.".startswith(f"{name}.")]
            if not keys:
                raise UndocumentedError(f"no key is left for {name!r}; remove it from its marker")
            table += map(rows.pop, keys)
        return "\n".join([region[1], *table, "", region[3]])

    page = _REGION.sub(fill, page)
    if rows:
        raise UndocumentedError(
            f"no table has {', '.join(rows)}; add it to a marker in docs/configuration.md"
        )
    return page


def _rows(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and the table row of each key that holds a value."""
    for name, field in model.model_fields.items():
        key = prefix + name
        if section := section_in(field.annotation):
            yield from _rows(section, f"{key}.")
            continue
        meaning, _, stated = field_docstrings(model).get(name, "").partition("\n\nDefault:")
        if not meaning:
            raise UndocumentedError(
                f"{key} has no description; add a docstring under {model.__name__}.{name}"
            )
        value = field.get_default(call_default_factory=True)
        if stated and value not in (None, ""):
            raise UndocumentedError(f"{key} has a default in its model; remove its 'Default:'")
        default = stated or ("required" if field.is_required() else _format_default(name, value))
        cells = f"`{key.removeprefix('backends.')}`", default, meaning
        yield key, f"| {' | '.join(map(_cell, cells))} |"


def _format_default(name: str, value: object) -> str:
    if value in (None, "", []):
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return f"`{value}`"
    if name.endswith("_bytes") and value:
        for unit, size in ("GiB", 2**30), ("MiB", 2**20):
            if value % size == 0:
                return f"{value // size} {unit}"
    if name.endswith("_s") and value > DAY_S:
        return f"{value:,} ({value / DAY_S:g} days)"
    return str(value) if name == "port" else f"{value:,}"


def _cell(text: str) -> str:
    return " ".join(text.split()).removesuffix(".").replace("|", r"\|")


def commands_page(cli: Typer) -> str:
    """Return a page with the help of `cli` and of each of its commands."""
    group = get_command(cli)
    root = group.context_class(group, info_name="omni-gateway", terminal_width=HELP_COLUMNS)
    contexts = [root] + [
        command.context_class(command, info_name=name, parent=root)
        for name, command in group.commands.items()
    ]
    sections = [_COMMANDS_INTRODUCTION]
    for context in contexts:
        context.command.rich_markup_mode = None  # Rich's layout depends on the terminal
        sections.append(f"## {context.info_name}\n\n```text\n{context.get_help()}\n```\n")
    return "\n".join(sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="only say whether a page is stale")
    check = parser.parse_args().check
    configuration, commands = ROOT / "docs/configuration.md", ROOT / "docs/commands.md"
    try:
        pages = {
            configuration: configuration_page(configuration.read_text("utf-8"), Settings),
            commands: commands_page(app),
        }
    except UndocumentedError as error:
        sys.exit(f"error: {error}")
    stale = [
        path for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text
    ]
    if check and stale:
        sys.exit("\n".join(f"{path.relative_to(ROOT)} is stale; run: {COMMAND}" for path in stale))
    for path in stale:
        path.write_text(pages[path], "utf-8")
        print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
