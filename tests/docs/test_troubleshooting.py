"""The messages that docs/troubleshooting.md quotes are the gateway's own."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/troubleshooting.md").read_text()
FIRST_CELLS = re.findall(r"^\| (.+?) \|", PAGE, re.MULTILINE)
MESSAGES = [cell for cell in FIRST_CELLS if cell not in ("Message", "---")]
PLACEHOLDER = re.compile(r"<\w+>|\.\.\.")


def strings_in(source):
    """Return a module's string literals, one to a line, without its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return "\n".join(node.value for node in literals if isinstance(node.value, str))


@cache
def modules():
    return [strings_in(path.read_text()) for path in (ROOT / "gateway").rglob("*.py")]


def is_in_source(message):
    """Return whether one module has all the fixed words, which it may join from several strings."""
    fixed = [words.strip() for words in PLACEHOLDER.split(message)]
    return any(all(words in module for words in fixed) for module in modules())


@pytest.mark.parametrize("cell", MESSAGES)
def test_a_quoted_message_is_in_the_source(cell):
    assert re.fullmatch(r"`[^`]+`", cell), "a row starts with one quoted message"
    assert is_in_source(cell.strip("`"))


def test_the_page_has_messages():
    assert len(MESSAGES) > 50


def test_a_reworded_message_is_noticed():
    assert is_in_source("Backend <name> is down: <reason>")
    assert not is_in_source("Backend <name> is away: <reason>")
