"""What differs on PostgreSQL."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.module_loading import import_string

from queuety.db import statements
from queuety.db.base import Dialect
from queuety.db.statements import Condition, Row

# A queue's table swings between empty and huge faster than its statistics follow, and every statement of a
# pool has an index. Plain index scans also mark dead entries as they pass, which bitmap scans do not.
STEADY_PLANS = (
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; "
    "SET LOCAL plan_cache_mode = force_generic_plan"
)


@dataclass
class Session:
    """What is known of one connection to the server."""

    raw: Any
    reads_committed: bool
    # LISTEN and prepared statements work: there is no pooler between, and the driver is psycopg 3.
    keeps_state: bool
    prepared: Any = None


class PostgreSQL(Dialect):
    # The weaker lock does not collide with other tables' foreign key checks.
    lock_rows = " FOR NO KEY UPDATE"
    skip_locked = " FOR NO KEY UPDATE SKIP LOCKED"
    exact_collation = "C"
    lock_namespace = 0x51555459  # "QUTY"
    _session: Session | None = None
    _prepared: Any = None

    def now(self, plus: float) -> str:
        return f"(statement_timestamp() + interval '{plus:.6f} seconds')" if plus else "statement_timestamp()"

    def timestamp(self, moment: datetime) -> Any:
        return moment.isoformat()

    def among(self, ids: Iterable[int]) -> str:
        return f"= ANY('{{{statements.integers(ids)}}}'::bigint[])"

    def among_params(self, ids: Iterable[int]) -> tuple[str, list[Any]]:
        return "= ANY(%s::bigint[])", [f"{{{statements.integers(ids)}}}"]

    def first_of_each(self, select: str, values: Sequence[str]) -> list[Any]:
        if len(values) == 1:
            return self.fetch(select.format(each="%s"), values, often=True)
        each = select.format(each="wanted.value")
        sql = f"SELECT p.* FROM json_array_elements_text(%s::json) wanted(value), LATERAL ({each}) p"
        return self.fetch(sql, [json.dumps(values)], often=True)

    def insert(self, table: str, rows: Sequence[Row], types: dict[str, str]) -> list[int]:
        """What all the rows share is sent once."""
        fixed, varying = statements.split(rows)
        if not varying or statements.has_sql(varying):
            return super().insert(table, rows, types)
        marks, params = statements.placeholders(fixed.values())
        source, lists = _columns_as_json(varying)
        values = [*marks, *(f"v.{column}::{types[column]}" for column in varying)]
        sql = (
            f"INSERT INTO {table} ({', '.join([*fixed, *varying])}) SELECT {', '.join(values)} FROM {source}"
        )
        return sorted(row[0] for row in self.fetch(f"{sql} RETURNING id", params + lists))

    def update(self, table: str, rows: Sequence[Row], types: dict[str, str], where: Condition) -> int:
        fixed, varying = statements.split(rows)
        if len(varying) <= 1:
            return super().update(table, rows, types, where)
        if statements.has_sql(varying):
            groups: dict[tuple[str | None, ...], list[Row]] = {}
            for row in rows:
                groups.setdefault(statements.expressions(row), []).append(row)
            return sum(self.update(table, group, types, where) for group in groups.values())
        assignments, params = statements.assignments(fixed)
        ids = varying.pop("id")
        # Each row looks its value up by id. A join would leave the planner room to take quadratic time.
        for column, values in varying.items():
            assignments.append(f"{column} = (%s::jsonb ->> id::text)::{types[column]}")
            params.append(json.dumps(dict(zip(ids, values, strict=True)), ensure_ascii=False))
        among, wanted = self.among_params(ids)
        sql = f"UPDATE {table} SET {', '.join(assignments)} WHERE id {among}{where.sql}"
        return self.execute(sql, [*params, *wanted, *where.params], often=True)

    def lock_stripes(self, stripes: Sequence[int], *, wait: bool) -> Collection[int]:
        # Locks that end with the transaction are no session state, and work through PgBouncer.
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        sql = f"SELECT stripe, {function}({self.lock_namespace}, stripe) FROM unnest(%s::int[]) stripe"
        rows = self.fetch(sql, [f"{{{statements.integers(stripes)}}}"], often=True)
        return [stripe for stripe, got in rows if got is not False]

    def session(self) -> Session:
        self.connection.ensure_connection()
        raw = self.connection.connection
        if self._session is None or self._session.raw is not raw:
            with self.connection.wrap_database_errors, raw.cursor() as cursor:
                cursor.execute("SELECT current_setting('default_transaction_isolation'), pg_backend_pid()")
                isolation, pid = cursor.fetchone()
            chosen = "isolation_level" in self.connection.settings_dict["OPTIONS"]
            # A pooler invents the process id that it gives to its clients.
            keeps_state = pid == raw.info.backend_pid and hasattr(raw, "pgconn")
            self._session = Session(raw, isolation == "read committed" and not chosen, keeps_state)
        return self._session

    @contextlib.contextmanager
    def beginning(self) -> Iterator[None]:
        self.session()
        yield

    def begun(self, *, outermost: bool) -> None:
        # What is read after taking a lock must include what the last holder committed.
        if outermost and not self.session().reads_committed:
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def limit_silence(self, seconds: float, *, user_code: bool = False) -> None:
        # The second is for a client that stops in the middle of a long answer: its session is not idle.
        limits = ("idle_in_transaction_session_timeout", "tcp_user_timeout")
        script = "; ".join([f"SET LOCAL {limit} = {int(seconds * 1000)}" for limit in limits])
        if user_code:
            self.execute(script)
            return
        session = self.session()
        if session.prepared is None and session.keeps_state:
            session.prepared = import_string("queuety.db.prepared.Prepared")(session.raw)
        # A project that wraps Django's cursor sees every statement.
        self._prepared = None if self.connection.execute_wrappers else session.prepared
        script += f"; {STEADY_PLANS}"
        if self._prepared is None:
            self.execute(script)
        else:
            with self.connection.wrap_database_errors:
                self._prepared.run_script(script)

    def allow_silence(self) -> None:
        self._prepared = None

    def fetch(self, sql: str, params: Sequence[Any] = (), *, often: bool = False) -> list[Any]:
        with self.connection.wrap_database_errors:
            if often and self._is_prepared(sql):
                return self._prepared.fetch(sql, params)  # type: ignore[no-any-return]
        return super().fetch(sql, params)

    def execute(self, sql: str, params: Sequence[Any] = (), *, often: bool = False) -> int:
        with self.connection.wrap_database_errors:
            if often and self._is_prepared(sql):
                return self._prepared.execute(sql, params)  # type: ignore[no-any-return]
        return super().execute(sql, params)

    def _is_prepared(self, sql: str) -> bool:
        raw = self.connection.connection
        usable = self._prepared and raw is not None and raw.pgconn is self._prepared.pgconn
        return bool(usable and self.in_transaction() and self._prepared.has(sql))

    def is_conflict(self, error: BaseException) -> bool:
        return _sqlstate(error) in ("40001", "40P01")

    def is_outage(self, error: BaseException) -> bool:
        # A standby that has yet to be promoted; a session that the server ended for its silence.
        return _sqlstate(error) in ("25006", "25P03", "25P04")

    def is_refusal(self, error: BaseException) -> bool:
        # A limit of the program, such as an index entry's size.
        return (_sqlstate(error) or "").startswith("54")

    def in_transaction(self) -> bool:
        raw = self.connection.connection
        return not raw.closed and (getattr(raw, "pgconn", None) or raw.info).transaction_status != 0


def _sqlstate(error: BaseException) -> str | None:
    return getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)


def _columns_as_json(columns: dict[str, list[Any]]) -> tuple[str, list[Any]]:
    """A FROM item `v` with these columns as text. JSON is far quicker to write than the driver's arrays."""
    functions = ", ".join(["json_array_elements_text(%s::json)"] * len(columns))
    lists = [json.dumps(values, ensure_ascii=False) for values in columns.values()]
    return f"ROWS FROM ({functions}) v({', '.join(columns)})", lists
