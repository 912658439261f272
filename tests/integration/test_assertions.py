from datetime import date
from unittest.mock import ANY

import pytest

import queuety
from queuety.testing import assert_dispatched, assert_not_dispatched, drain

pytestmark = pytest.mark.django_db


@queuety.handler
def send(report_id, fmt="pdf", days=()):
    pass


@queuety.handler
class Notify:
    def handle(self, **details):
        pass


@queuety.handler
def revise(state):
    return {"draft": state["draft"] + 1}


review = queuety.workflow("review").then(revise).then(revise)


@queuety.handler
def start_review(state):
    review.dispatch({"draft": 7})
    assert_dispatched(review, draft=7)


def failure(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **kwargs)
    return str(caught.value)


def test_arguments_match_by_name_with_defaults_before_and_after_the_job_runs():
    send.dispatch(1)
    send.using(queue="other").dispatch(2, "csv", days=(date(2026, 1, 1),))
    for _ in range(2):
        assert_dispatched(send, times=2)
        assert_dispatched(send, 1, report_id=1, fmt="pdf", days=())
        assert_dispatched(send, days=(date(2026, 1, 1),))
        assert_not_dispatched(send, report_id=2, fmt="pdf")
        assert_not_dispatched(Notify)
        drain()


def test_a_class_with_free_keywords_matches_on_any_of_them():
    Notify.dispatch(target="x", tags={"a": [1]})
    assert_dispatched(Notify, target="x", tags={"a": (1,)})
    assert_not_dispatched(Notify, missing=None)


def test_a_failure_shows_what_was_dispatched():
    assert "Nothing of its kind was dispatched" in failure(assert_dispatched, send)
    Notify.dispatch()
    assert f"Dispatched instead:\n  {__name__}.Notify (1)" in failure(assert_dispatched, send)
    send.dispatch_many({"report_id": number} for number in range(12))
    lines = failure(assert_dispatched, send, fmt="csv").splitlines()
    assert lines[0] == f"Expected a dispatch of {send.name} with fmt='csv', found 0."
    assert (lines[2], lines[-1]) == ("  report_id=0, fmt='pdf', days=[]", "  and 2 more")
    assert failure(assert_dispatched, send, times=1).startswith(
        f"Expected 1 dispatch of {send.name}, found 12"
    )
    assert "Expected no dispatch" in failure(assert_not_dispatched, send, report_id=3)


def test_a_mistake_cannot_pass_as_not_dispatched():
    with pytest.raises(TypeError, match="Did you mean 'report_id'"):
        assert_not_dispatched(send, reportid=1)
    with pytest.raises(queuety.InvalidOptions, match="must be a handler"):
        assert_not_dispatched(failure)
    with pytest.raises(queuety.InvalidPayload, match="report_id"):
        assert_not_dispatched(send, report_id=object())


def test_a_workflow_matches_on_the_state_that_it_started_with():
    review.dispatch({"draft": 1, "title": "x"})
    drain()
    assert_dispatched(review.idempotency_key("any"), times=1, draft=1)
    assert_dispatched(revise, times=2)
    assert "draft=1, title='x'" in failure(assert_dispatched, review, draft=3)


def test_a_run_matches_before_it_has_started():
    queuety.workflow("outer").then(start_review).dispatch()
    assert drain(raise_errors=True) == 3


def test_any_matches_every_value_of_an_argument_that_is_there():
    Notify.dispatch(user=1)
    Notify.dispatch(user=2, token="x")
    assert_dispatched(Notify, times=2, user=ANY)
    assert_dispatched(Notify, times=1, token=ANY)
    assert "token=<ANY>" in failure(assert_dispatched, Notify, user=1, token=ANY)
