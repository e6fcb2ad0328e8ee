"""Digests of the code that decides what the media cache holds.

`python -m tests.media.code_digests` records them. A digest covers a module's syntax tree, without
comments, docstrings or imports, in a form that does not depend on the version of Python.
"""

import ast
import hashlib
import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_suffix(".json")
WATCHED = ("gateway/media/**/*.py", "gateway/families/*.py", "gateway/core/media.py")
# These move bytes, run jobs or write prompts. They shape no cached output.
UNWATCHED = (
    "gateway/media/align/aligner.py",
    "gateway/media/bucket_rules.py",
    "gateway/media/buckets.py",
    "gateway/media/cache/",
    "gateway/media/costs.py",
    "gateway/media/downloads.py",
    "gateway/media/folders.py",
    "gateway/media/jobs.py",
    "gateway/media/nvdec/check.py",
    "gateway/media/nvdec/queue.py",
    "gateway/media/nvdec/trial.py",
    "gateway/media/runner.py",
    "gateway/media/service.py",
    "gateway/media/shared_downloads.py",
    "gateway/media/sources.py",
    "gateway/families/template.py",
)


def current_digests():
    paths = (path.relative_to(ROOT).as_posix() for glob in WATCHED for path in ROOT.glob(glob))
    return {
        path: digest((ROOT / path).read_text(encoding="utf-8"))
        for path in sorted(paths)
        if not path.startswith(UNWATCHED)
    }


def digest(source):
    return hashlib.sha256(json.dumps(_canonical(ast.parse(source))).encode()).hexdigest()[:16]


def _canonical(node):
    if isinstance(node, list):
        return [_canonical(child) for child in node if not _is_ignored(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions of Python add empty strings to these
        return [_canonical(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.AST):
        # Newer versions add fields, which stay empty in code that the oldest can run.
        fields = {name: _canonical(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, sorted(f for f in fields.items() if f[1] not in (None, []))]
    return node


def _is_ignored(node):
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom)


if __name__ == "__main__":
    RECORD.write_text(json.dumps(current_digests(), indent=2) + "\n")
