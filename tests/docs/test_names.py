"""A type's name means one thing, so that a search for it finds one definition."""

import re
from collections import Counter
from pathlib import Path

import gateway


def test_no_two_public_classes_share_a_name():
    sources = [path.read_text() for path in Path(gateway.__file__).parent.rglob("*.py")]
    counts = Counter(re.findall(r"^class ([A-Z]\w*)", "\n".join(sources), re.MULTILINE))
    assert counts["Engine"] == 1
    assert [name for name, count in counts.items() if count > 1] == []
