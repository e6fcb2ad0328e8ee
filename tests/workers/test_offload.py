"""Work on a large request leaves the event loop free, and gives the same result."""

import asyncio
import pickle
import re
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core import patterns
from gateway.core.fairness import Tenant
from gateway.families.omni import Omni
from gateway.workers.offload import (
    HUGE_BYTES,
    SMALL_BYTES,
    offload,
    offloading_for,
    pickled,
    unpickle,
)


def test_only_large_work_leaves_the_loop_and_none_waits_for_huge_work():
    async def threads():
        go_on = threading.Event()
        huge = asyncio.ensure_future(offload(HUGE_BYTES + 1, go_on.wait, 60))
        found = [await offload(size, threading.get_ident) for size in (SMALL_BYTES, HUGE_BYTES)]
        go_on.set()
        return *found, await huge

    small, large, huge_was_still_waiting = asyncio.run(threads())
    assert small == threading.get_ident()
    assert large != small
    assert huge_was_still_waiting


@pytest.mark.parametrize("step", ["read", "write"])
def test_a_large_pickle_goes_by_frames_between_which_other_threads_can_run(step):
    value, calls = list(map(str, range(200_000))), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        result = unpickle(pickle.dumps(pickled(value) if step == "write" else value, 5))
    finally:
        sys.setprofile(None)
    assert result == value
    assert calls.count(step) > 20


@given(st.lists(st.sampled_from(["/think", "/no_think", "<s>", "<", ".", "." * 9, " ", "a"])))
def test_searching_by_windows_finds_what_one_search_would(pieces):
    text = "".join(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patterns, "_WINDOW_CHARS", 5)
        patch.setattr(patterns, "_MAX_WORD_CHARS", 9)
        for pattern in Omni().switch_word, re.compile("<s>|<<"):
            found = [word.span() for word in patterns.find_words(pattern, text)]
            assert found == [word.span() for word in pattern.finditer(text)]


async def test_a_keys_large_prompt_passes_another_keys_backlog():
    done = []

    async def prepare(key):
        offloading_for.set(Tenant(key))
        await offload(SMALL_BYTES + 1, done.append, key)

    await asyncio.gather(*map(prepare, ["heavy"] * 20 + ["light"]))
    assert done.index("light") == 1
