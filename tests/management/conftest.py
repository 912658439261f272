import io
import json
import subprocess
import sys

import pytest
from django.core.management import call_command

from tests.support.pools import ROOT, environment


class Cli:
    def __call__(self, *words, **options):
        """Returns standard output, and keeps both streams for after an error."""
        self.out, self.err = io.StringIO(), io.StringIO()
        call_command("queuety", *map(str, words), stdout=self.out, stderr=self.err, **options)
        return self.out.getvalue()

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options))


@pytest.fixture
def cli(db):
    return Cli()


@pytest.fixture
def shell(transactional_db):
    """Runs the command as a process of its own."""

    def run(*words, env=None, **more):
        command = [sys.executable, "-m", "django", "queuety", *map(str, words)]
        return subprocess.run(
            command, env=environment(env), cwd=ROOT, capture_output=True, timeout=60, **more
        )

    return run
