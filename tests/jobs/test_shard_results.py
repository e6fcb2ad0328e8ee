"""A shard's results are read once each, however they were stored."""

import asyncio
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from gateway.jobs.shard_results import LineResult, ShardWriter, group_file, results_by_shard


@given(st.lists(st.dictionaries(st.integers(0, 249), st.booleans(), min_size=1), max_size=6))
def test_files_that_overlap_give_each_line_once_as_it_is_counted(groups):
    files = dict(
        group_file(7, [LineResult(*each, b"%d %d\n" % each) for each in group.items()])
        for group in groups
    )
    results = results_by_shard([*files, "validated"])[7]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        texts = list(results.read([Path(folder, name) for name in results.files]))

    read = [tuple(map(int, text.split())) for text in texts]
    assert [place for place, _ in read] == sorted({place for group in groups for place in group})
    assert [place for place, _ in read] == list(filter(results.has, range(250)))
    failed = sum(failed for _, failed in read)
    assert results.counts == (len(read) - failed, failed)


async def test_results_that_arrive_during_a_write_share_the_next():
    written = []

    async def write(name, content):
        await asyncio.sleep(0)
        written.append((name, content))

    writer = ShardWriter(0, write)
    await asyncio.gather(*(writer.add(LineResult(n, n == 2, b"%d\n" % n)) for n in (0, 2, 1)))

    assert written == [("shard-0000-lines-1-0", b"0\n"), ("shard-0000-lines-6-4", b"1\n2\n")]
