import pytest

import queuety
from queuety import states
from queuety.reports import jobs, listing, tally
from tests.factories import JobFactory, ago
from tests.reports.test_backlog import several
from tests.support.engine import work

pytestmark = pytest.mark.django_db


def test_each_status_lists_and_counts_its_own_jobs():
    made = {
        state: JobFactory(state=state, finished_at=ago(1) if state > 6 else None).id
        for state in states.STATUS
    }
    for status, own in states.BY_STATUS.items():
        assert set(jobs.find(status).ids) == {made[state] for state in own}
        assert jobs.count(status).count == len(own)
    assert jobs.find().ids == tuple(sorted(made.values(), reverse=True))


def test_finished_jobs_come_newest_first_whoever_owns_them():
    made = [
        JobFactory(buried=True, owner_kind=kind, finished_at=ago(age)).id
        for kind, age in [(1, 5), (0, 1), (3, 9)]
    ]
    assert jobs.find("buried").ids == (made[1], made[0], made[2])


def test_an_unknown_status_is_refused_with_the_choices():
    with pytest.raises(queuety.InvalidOptions, match="'failed' is not a job status: use pending"):
        jobs.find("failed")


@pytest.mark.parametrize("text", ["100%", "a_b", "TIMEOUT", "Ärger", "it's!", "\\"])
def test_search_takes_text_literally(text):
    wanted = JobFactory(buried=True, error="100% a_b Timeout Ärger it's! \\")
    JobFactory(buried=True, error="1000 axb")
    assert jobs.find("buried", text=text).ids == (wanted.id,)


def test_names_match_exactly():
    made = {name: JobFactory(queue=name, group_1=name).id for name in ("a", "A", "a ")}
    for name, job_id in made.items():
        assert jobs.find("pending", queue=name).ids == jobs.find(group=name).ids == (job_id,)
    assert jobs.find(queue="a\0").ids == ()


def test_a_filter_reads_a_window_and_says_where_to_go_on(monkeypatch):
    monkeypatch.setattr(listing, "WINDOW", 3)
    wanted = JobFactory(handler="rare")
    JobFactory.create_batch(4)
    first = jobs.find(handler="rare")
    assert (first.ids, str(first.total), first.next_offset) == ((), "0+", 3)
    second = jobs.find(handler="rare", offset=3)
    assert (second.ids, second.next_offset) == ((wanted.id,), None)


def test_a_tenants_parked_jobs_are_found_behind_a_longer_backlog(monkeypatch):
    monkeypatch.setattr(listing, "WINDOW", 3)
    queuety.pause_queue("default")
    made = {group: several(3, concurrency_group=group) for group in "abc"}
    work()
    for group, ids in made.items():
        assert list(jobs.find("due", group=group).ids) == ids


def test_counts_stop_at_the_cap(monkeypatch):
    monkeypatch.setattr(tally, "CAP", 3)
    JobFactory.create_batch(3, buried=True)
    assert str(jobs.count("buried")) == "3"
    JobFactory(buried=True)
    assert str(jobs.count("buried")) == str(jobs.find("buried").total) == "3+"


def test_summaries_keep_the_order_and_say_why_a_job_waits():
    ready, later = several(1) + several(1, delay=60)
    found = jobs.summaries([later, later + 100, ready])
    assert [(job.id, job.waiting_reason) for job in found] == [(later, "delay"), (ready, "no_worker")]
