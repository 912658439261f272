"""What differs on PostgreSQL."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from queuety.db import statements
from queuety.db.base import Dialect
from queuety.db.statements import Row


class PostgreSQL(Dialect):
    # The weaker lock does not collide with other tables' foreign key checks.
    lock_rows = " FOR NO KEY UPDATE"
    skip_locked = " FOR NO KEY UPDATE SKIP LOCKED"
    exact_collation = "C"
    lock_namespace = 0x51555459  # "QUTY"
    _isolation_checked: Any = None
    _reads_committed = True

    def now(self, plus: float) -> str:
        return f"(statement_timestamp() + interval '{plus:.6f} seconds')" if plus else "statement_timestamp()"

    def timestamp(self, moment: datetime) -> Any:
        return moment.isoformat()

    def among(self, ids: Iterable[int]) -> str:
        return f"= ANY('{{{statements.integers(ids)}}}'::bigint[])"

    def first_of_each(self, select: str, values: Sequence[str]) -> list[Any]:
        if len(values) == 1:
            return self.fetch(select.format(each="%s"), values)
        each = select.format(each="wanted.value")
        return self.fetch(f"SELECT p.* FROM unnest(%s::text[]) wanted(value), LATERAL ({each}) p", [values])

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

    def update(self, table: str, rows: Sequence[Row], types: dict[str, str], where: str) -> int:
        fixed, varying = statements.split(rows)
        if len(varying) <= 1:
            return super().update(table, rows, types, where)
        if statements.has_sql(varying):
            groups: dict[tuple[str | None, ...], list[Row]] = {}
            for row in rows:
                groups.setdefault(statements.expressions(row), []).append(row)
            return sum(self.update(table, group, types, where) for group in groups.values())
        assignments, params = statements.assignments(fixed)
        assignments += [f"{column} = v.v_{column}::{types[column]}" for column in varying if column != "id"]
        source, lists = _columns_as_json({f"v_{column}": values for column, values in varying.items()})
        # Naming the ids again keeps the planner on the primary key, whatever it guesses about the list.
        match = f"id = v.v_id::bigint AND id {self.among(varying['id'])}{where}"
        sql = f"UPDATE {table} SET {', '.join(assignments)} FROM {source} WHERE {match}"
        return self.execute(sql, params + lists)

    def lock_stripes(self, stripes: Sequence[int], *, wait: bool) -> Collection[int]:
        # Locks that end with the transaction are no session state, and work through PgBouncer.
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        calls = ", ".join(f"{function}({self.lock_namespace}, {stripe:d})" for stripe in stripes)
        (taken,) = self.fetch(f"SELECT {calls}")
        return [stripe for stripe, got in zip(stripes, taken, strict=True) if got is not False]

    @contextlib.contextmanager
    def beginning(self) -> Iterator[None]:
        self.connection.ensure_connection()
        if self._isolation_checked is not self.connection.connection:
            with self.connection.wrap_database_errors, self.connection.connection.cursor() as cursor:
                cursor.execute("SHOW default_transaction_isolation")
                default = cursor.fetchone()[0]
            chosen = "isolation_level" in self.connection.settings_dict["OPTIONS"]
            self._reads_committed = default == "read committed" and not chosen
            self._isolation_checked = self.connection.connection
        yield

    def begun(self, *, outermost: bool) -> None:
        # What is read after taking a lock must include what the last holder committed.
        if outermost and not self._reads_committed:
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def limit_silence(self, seconds: float) -> None:
        self.execute(f"SET LOCAL idle_in_transaction_session_timeout = {int(seconds * 1000)}")

    def is_conflict(self, error: BaseException) -> bool:
        cause = error.__cause__
        return (getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)) in ("40001", "40P01")

    def in_transaction(self) -> bool:
        raw = self.connection.connection
        return not raw.closed and getattr(raw, "pgconn", raw.info).transaction_status != 0


def _columns_as_json(columns: dict[str, list[Any]]) -> tuple[str, list[Any]]:
    """A FROM item `v` with these columns as text. JSON is far quicker to write than the driver's arrays."""
    functions = ", ".join(["json_array_elements_text(%s::json)"] * len(columns))
    lists = [json.dumps(values, ensure_ascii=False) for values in columns.values()]
    return f"ROWS FROM ({functions}) v({', '.join(columns)})", lists
