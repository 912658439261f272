"""What differs on MySQL and MariaDB."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

from queuety.db import statements
from queuety.db.base import Dialect
from queuety.db.statements import Row


class MySQL(Dialect):
    exact_collation = "utf8mb4_0900_bin"

    def now(self, plus: float) -> str:
        return f"(UTC_TIMESTAMP(6) + INTERVAL {round(plus * 1e6)} MICROSECOND)"

    def using(self, index: str) -> str:
        return f" FORCE INDEX ({index})"

    def insert(self, table: str, rows: Sequence[Row], types: dict[str, str]) -> list[int]:
        with self.connection.cursor() as cursor:
            cursor.execute(*statements.insert_values(table, rows))
            first = cursor.lastrowid
        # InnoDB reserves all the ids of an INSERT ... VALUES at once.
        step = 1 if len(rows) == 1 else self.fetch("SELECT @@auto_increment_increment")[0][0]
        return list(range(first, first + step * len(rows), step))

    def ensure(self, table: str, row: Row, key: str) -> None:
        # INSERT IGNORE would take a shared lock, and two holders that both upgrade it deadlock.
        sql, params = statements.insert_values(table, [row])
        self.execute(f"{sql} ON DUPLICATE KEY UPDATE {key} = {key}", params)

    def lock_stripes(self, stripes: Sequence[int], *, wait: bool) -> Collection[int]:
        if wait:
            values = ", ".join(f"({stripe:d})" for stripe in stripes)
            self.execute(
                f"INSERT INTO queuety_gate_lock (id) VALUES {values} ON DUPLICATE KEY UPDATE id = id"
            )
            return stripes
        rows = self.fetch(
            f"SELECT id FROM queuety_gate_lock WHERE id {self.among(stripes)}{self.skip_locked}"
        )
        return [row[0] for row in rows]

    @contextlib.contextmanager
    def beginning(self) -> Iterator[None]:
        self.connection.ensure_connection()
        if self.connection.isolation_level != "read committed":
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield

    def limit_silence(self, seconds: float, *, user_code: bool = False) -> None:
        remember = "@queuety_wait = COALESCE(@queuety_wait, @@wait_timeout)"
        self.execute(f"SET {remember}, SESSION wait_timeout = {int(seconds) + 1}")

    def allow_silence(self) -> None:
        self.execute(
            "SET SESSION wait_timeout = COALESCE(@queuety_wait, @@wait_timeout), @queuety_wait = NULL"
        )

    def is_conflict(self, error: BaseException) -> bool:
        # A changed row under snapshot isolation, a lock wait that timed out, a deadlock.
        return bool(error.args) and error.args[0] in (1020, 1205, 1213)


class MariaDB(MySQL):
    exact_collation = "utf8mb4_nopad_bin"

    def insert(self, table: str, rows: Sequence[Row], types: dict[str, str]) -> list[int]:
        return Dialect.insert(self, table, rows, types)
