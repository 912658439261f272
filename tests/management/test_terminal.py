"""What reaches a terminal or a pipe."""

import json
import os
import socket
import subprocess
import sys

import pytest
from django.core.management import CommandError

import queuety
from queuety.testing import drain
from tests.factories import PoolFactory, TelemetryFactory
from tests.management.handlers import NASTY, broken, plan
from tests.support.pools import ROOT, environment
from tests.testapp.jobs import echo


@pytest.mark.usefixtures("own_registrations")
def test_no_escape_in_users_text_reaches_the_terminal(cli):
    job_id = broken.using(queue=NASTY, concurrency_group=NASTY).dispatch(NASTY)
    flow = queuety.workflow(NASTY).version(NASTY).then(plan, NASTY).wait_for_signal(NASTY)
    run_id = flow.idempotency_key(NASTY).dispatch({"notes": NASTY, NASTY: 1})
    batch_id = queuety.batch(NASTY).dispatch()
    drain()
    waiting_id = echo.using(queue=NASTY).dispatch()
    queuety.schedule(NASTY, flow, every=60)
    PoolFactory(host=NASTY, serves=[NASTY])
    TelemetryFactory(handler=NASTY)
    for words in (
        ["pause", NASTY],
        ["budget", "--group", NASTY, 3],
        ["budget"],
        ["status"],
        ["list"],
        ["inspect", job_id],
        ["why", waiting_id],
        ["metrics"],
        ["schedule", "list"],
        ["batch", "status", batch_id],
        ["workflow", "list"],
        ["workflow", "status", run_id],
        ["workflow", "timeline", run_id],
        ["workflow", "artifacts", run_id, "notes"],
        ["workflow", "export", run_id],
    ):
        for text in (cli(*words), cli(*words, "--json")):
            assert "title" in text, words
            assert (text + cli.err.getvalue()).replace("\n", "").isprintable(), words
        json.loads(text)
    assert cli("metrics", "--prometheus").replace("\n", "").isprintable()
    assert cli.json("inspect", job_id)["args"] == [NASTY]
    with pytest.raises(CommandError) as refusal:
        cli("dispatch", echo.name, f"@{NASTY}")
    assert str(refusal.value).isprintable()


@pytest.mark.once
def test_an_unmigrated_database_gets_the_remedy(shell, tmp_path):
    run = shell("status", env={"DATABASE_URL": "", "QUEUETYTEST_DATABASE_NAME": str(tmp_path / "empty")})
    assert (run.returncode, run.stdout) == (1, b"")
    assert run.stderr.endswith(b"tables are missing or out of date. Run: manage.py migrate\n")
    assert run.stderr.count(b"\n") == 1


@pytest.mark.vendor("postgresql", "mysql")
def test_an_unreachable_database_is_one_line(shell):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        scheme = os.environ["DATABASE_URL"].partition(":")[0]
        run = shell("list", env={"DATABASE_URL": f"{scheme}://nobody@127.0.0.1:{deaf.getsockname()[1]}/x"})
    assert (run.returncode, run.stdout, run.stderr.count(b"\n")) == (1, b"", 1)
    assert run.stderr.startswith(b"CommandError: The database 'default' failed: ")


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "django", "queuety", "status"]
        run = subprocess.run(command, env=environment(), cwd=ROOT, stdout=pipe, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (141, b"")


@pytest.mark.once
def test_a_terminal_that_lacks_a_script_gets_escapes(shell):
    echo.using(queue="Rīga").dispatch()
    assert rb"R\u012bga" in shell("list", "--no-color", env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.once
def test_a_wrong_alias_is_named(shell):
    run = shell("status", env={"QUEUETY_DATABASE": "nope"})
    assert (run.returncode, run.stderr.count(b"\n")) == (1, 1)
    assert b"QUEUETY_DATABASE" in run.stderr
