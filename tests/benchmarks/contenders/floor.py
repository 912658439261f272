"""The least that PostgreSQL allows: one narrow table, no lease, retry, result or limit."""

import json

import psycopg

from tests.benchmarks import trace
from tests.benchmarks.contenders import OPTIONS, URL, in_thousands

IS_POOL = False
BACKLOG = "SELECT 1 FROM task WHERE stage <> 'done' LIMIT 1"
NEXT = """
    WITH ended AS (UPDATE task SET stage = 'done' WHERE id = ANY(%s::bigint[]))
    UPDATE task SET stage = 'taken' WHERE id = ANY(ARRAY(
        SELECT id FROM task WHERE stage = 'new' ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED))
    RETURNING id, body
"""

database = psycopg.connect(URL, autocommit=True)


def install():
    database.execute("CREATE TABLE task (id bigserial PRIMARY KEY, stage text DEFAULT 'new', body text)")
    database.execute("CREATE INDEX ON task (id) WHERE stage = 'new'")


def submit(kind, number):
    notify = " RETURNING pg_notify('task', '')" if OPTIONS.get("notify") else ""
    database.execute(f"INSERT INTO task (body) VALUES (%s){notify}", [json.dumps([kind, number])])


def submit_many(kind, numbers):
    for chunk in in_thousands(numbers):
        bodies = json.dumps([[kind, number] for number in chunk])
        database.execute("INSERT INTO task (body) SELECT json_array_elements_text(%s::json)", [bodies])


def serve():
    database.execute("LISTEN task")
    taken = []
    while True:
        taken = database.execute(NEXT, [[task_id for task_id, _ in taken]]).fetchall()
        for _, body in taken:
            trace.perform(*json.loads(body))
        if not taken:
            next(database.notifies(timeout=1, stop_after=1), None)
