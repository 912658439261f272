"""Errors, as one line for an operator."""

import re

from django.db import Error

from queuety import db
from queuety.text import one_line

# Each database words it differently. The name of a missing database or role may begin like a table's.
MISSING = re.compile(r"""no such table: queuety_|(relation "|column |Table '.*\.)queuety_\S+ does""")


def of_database(error: Error) -> str:
    said = one_line(str(error), 300)
    if MISSING.search(said):
        flag = "" if db.alias() == "default" else f" --database {db.alias()}"
        return f"Queuety's tables are missing or out of date. Run: manage.py migrate{flag}"
    return f"The database {db.alias()!r} failed: {said}"
