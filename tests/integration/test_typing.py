import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import queuety

USAGE = Path(__file__).with_name("typed_usage.py")


@pytest.mark.once
def test_mypy_flags_the_wrong_dispatches_and_no_others(tmp_path):
    shutil.copy(USAGE, tmp_path)
    # On the import path like an installed package, so that mypy trusts it only for its py.typed.
    run = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--disable-error-code=import-untyped", USAGE.name],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(queuety.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    lines = enumerate(USAGE.read_text().splitlines(), 1)
    expected = {(str(number), line.rpartition("  # ")[2]) for number, line in lines if "  # " in line}
    assert set(re.findall(r":(\d+): error: .*\[([\w-]+)\]$", run.stdout, re.MULTILINE)) == expected, run
