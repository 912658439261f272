"""A real `queuety_work` pool, for as long as the demo needs one."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError

FEWEST, MOST = 2, 6
# The time limit ends a pool whose demo was killed outright.
COMMAND = f"queuety_work --min-workers {FEWEST} --max-workers {MOST} --max-time 3600"


@dataclass
class Pool:
    process: subprocess.Popen[bytes]
    log: Path

    def let_work(self) -> None:
        time.sleep(0.1)
        if self.process.poll() is not None:
            raise CommandError(f"The pool has stopped. Its log:\n{self.log.read_text()}")

    def sizes(self) -> list[int]:
        return [FEWEST, *map(int, re.findall(r"Pool \w+ from \d+ to (\d+)", self.log.read_text()))]


@contextlib.contextmanager
def running() -> Iterator[Pool]:
    manage = settings.BASE_DIR.parent / "manage.py"
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, manage, *COMMAND.split()], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield Pool(process, Path(log.name))
        finally:
            process.terminate()
            process.wait()
