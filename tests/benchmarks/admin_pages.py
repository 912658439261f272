"""The time and query count of every admin page, on a million jobs and a run of 10,000 branches."""

import json
import statistics
import subprocess
import sys
import time

from tests.benchmarks.rig import ROOT

LOADS = 3


def slowest_ms(rig):
    """Prints every page's figures, and returns the slowest."""

    def act(action):
        command = [sys.executable, "-m", __name__, action]
        return subprocess.run(command, env=rig.env, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout

    (rig.folder / "pages").write_bytes(act("fill"))
    rig.fill("noop", 0)  # For the planner's statistics.
    figures = json.loads(act(f"{rig.folder / 'pages'}"))
    for label, (milliseconds, queries) in figures.items():
        print(f"    {label:<42}{milliseconds:>6.0f} ms{queries:>4} queries")
    return max(milliseconds for milliseconds, _ in figures.values())


def start_django():
    from tests import settings
    from tests.benchmarks.contenders import start_django

    names = ("ROOT_URLCONF", "STATIC_URL", "MIDDLEWARE", "TEMPLATES")
    start_django(*settings.INSTALLED_APPS, ALLOWED_HOSTS=["*"], **{n: getattr(settings, n) for n in names})


def measure(pages):
    """By label, the median of a few loads and the number of queries."""
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    figures = {}
    for label, address in pages.items():
        times = []
        for _ in range(LOADS):
            with CaptureQueriesContext(connection) as queries:
                began = time.perf_counter()
                response = client.get(address)
                times.append((time.perf_counter() - began) * 1000)
            if response.status_code != 200:
                raise RuntimeError(f"{address} answered {response.status_code}.")
        figures[label] = statistics.median(times), len(queries)
    return figures


if __name__ == "__main__":
    start_django()
    if sys.argv[1] == "fill":
        from tests.benchmarks.admin_crowd import fill

        print(json.dumps(fill()))
    else:
        with open(sys.argv[1]) as listed:
            print(json.dumps(measure(json.load(listed))))
