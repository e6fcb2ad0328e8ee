"""The tests of the folder, run again with the store in MinIO."""

import inspect

import pytest

from tests.jobs import test_background, test_batches
from tests.server import test_files, test_uploads
from tests.storage import test_chains, test_copy, test_interface, test_quota, test_store
from tests.support.s3 import make_bucket
from tests.support.stand_in import StandIn

open_store, content, pause = test_interface.open_store, test_interface.content, test_uploads.pause
sweeps = test_quota.sweeps


def _taking(module, wanted, unwanted=()):
    """Return a module's tests that take one of the `wanted` fixtures, and none of the others."""
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    takes = {
        name: set(inspect.signature(test).parameters)
        for name, test in tests.items()
        if callable(test)
    }
    return {
        f"{name}_{module.__name__.rpartition('_')[2]}": tests[name]
        for name, fixtures in takes.items()
        if fixtures & set(wanted) and not fixtures & set(unwanted)
    }


for _module in test_store, test_chains, test_quota, test_interface:
    globals().update(_taking(_module, ["place", "open_store"]))
for _module in test_files, test_uploads, test_batches, test_background:
    globals().update(_taking(_module, ["sdk"], ["serve", "start", "jobs", "replicas"]))
test_each_sample_opens_whole = test_copy.test_each_sample_opens_whole_from_a_bucket


@pytest.fixture(scope="module")
def _shared(module_start, s3_server, tmp_path_factory):
    """In place of the gateway that tests share, so `gateway` and `sdk` lead to the bucket."""
    with pytest.MonkeyPatch.context() as patch:
        for bucket in make_bucket(s3_server, patch):
            store = {"url": bucket.url, "dir": tmp_path_factory.mktemp("own")}
            backends = StandIn(), StandIn(model="strict")
            yield module_start(*backends, store=store), backends
