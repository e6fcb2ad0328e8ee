"""What a child context shares with its parent, and what rolls up."""

import time

import pytest

from gateway.core.context import RequestContext, ResponseMetadata
from gateway.core.errors import DeadlineError
from gateway.core.principal import Principal
from gateway.parsing.fields import parse_usage
from gateway.workers.workspace import Workspace


@pytest.fixture
def context(tmp_path):
    return RequestContext("a", Workspace(tmp_path), Principal("alice"), deadline=1e12)


def test_a_child_shares_the_principal_and_deadline(context):
    with context.child("b") as child:
        assert child.id == "a.b"
        assert child.principal is context.principal
        assert child.deadline == 1e12
        assert child.workspace is not context.workspace


def test_usage_and_notes_roll_up_through_every_level_even_from_a_failure(context):
    usage = parse_usage({"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 2}, "x": 1})

    def fail():
        with context.child("b", about="file") as child:
            for name in "cd":
                with child.child(name) as grandchild:
                    grandchild.begin_call(ResponseMetadata("gpu", 9, ["Said twice."]))
                    grandchild.add_usage(usage)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert context.usage.prompt_tokens == 10
    assert context.usage.cached_tokens == 4
    assert context.usage.reported["x"] == 2
    assert context.metadata == ResponseMetadata("", 0, ["file: Said twice."])


def test_a_failover_replaces_the_attempts_notes_and_keeps_the_rest(context):
    context.add_notes(["Kept."])
    context.begin_call(ResponseMetadata("a", 1, ["First."]))
    context.begin_call(ResponseMetadata("b", 2, ["Second."]))
    assert context.metadata == ResponseMetadata("b", 2, ["Second.", "Kept."])


def test_a_request_is_queued_while_a_child_is_and_none_has_had_a_slot(context):
    with context.child("b") as first, context.child("c") as second:
        first.mark_queued()
        assert context.queued
        second.begin_call(ResponseMetadata())
        assert not context.queued
    context.mark_queued()
    assert context.queued


def test_a_request_stays_queued_while_a_childs_refusal_travels_up_to_it(context):
    with context.child("b") as child, child.child("c") as refused:
        refused.mark_queued()
    assert context.queued


def test_a_deadline_that_has_passed_is_an_error(context):
    context.check_deadline()
    context.deadline = time.monotonic()
    with context.child("b") as child, pytest.raises(DeadlineError):
        child.check_deadline()
