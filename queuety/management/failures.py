"""Errors, as one line for an operator."""

from django.db import Error

from queuety import db
from queuety.text import one_line


def of_database(error: Error) -> str:
    said = one_line(str(error), 300)
    # Each database words it differently, and names the table.
    if "queuety_" in said and any(words in said for words in ("no such table", "not exist", "doesn't exist")):
        flag = "" if db.alias() == "default" else f" --database {db.alias()}"
        return f"Queuety's tables are missing or out of date. Run: manage.py migrate{flag}"
    return f"The database {db.alias()!r} failed: {said}"
