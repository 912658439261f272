"""Names that look meant for Queuety but that nothing reads."""

import difflib
import re

from queuety.conf import NAMES, PREFIX

# Kubernetes gives every container such variables for a service named queuety or queuety-something.
SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)?)")
STEMS = [name.removeprefix(PREFIX) for name in NAMES]


def is_stray(name: str) -> bool:
    if name in NAMES or SERVICE_LINK.fullmatch(name):
        return False
    prefix, stem = _split(name)
    return prefix == PREFIX or (stem in STEMS and bool(difflib.get_close_matches(prefix, [PREFIX], 1, 0.87)))


def likely_meant(name: str) -> str | None:
    # Compared without the prefix, which would make every name look like every other.
    _, stem = _split(name)
    words = set(stem.split("_"))
    shortened = [known for known in STEMS if words <= set(known.split("_"))]
    close = difflib.get_close_matches(stem, shortened or STEMS, 1, 0 if shortened else 0.6)
    return PREFIX + close[0] if close else None


def _split(name: str) -> tuple[str, str]:
    prefix, _, stem = name.strip("\ufeff \t").upper().replace("-", "_").partition("_")
    return f"{prefix}_", stem
