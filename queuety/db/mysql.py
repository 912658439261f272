"""What differs on MySQL and MariaDB."""

import base64
import contextlib
import functools
import operator
from collections.abc import Collection, Iterator, Sequence

from queuety.db import statements
from queuety.db.base import Dialect
from queuety.db.statements import Condition, Row, Sql
from queuety.exceptions import InvalidPayload

# Characters. `bulk` writes a larger row by itself.
LARGE_ROW = 1_000_000
# Bytes of a statement that are not its values.
OVERHEAD = 16_384


class MySQL(Dialect):
    """Also MariaDB. Only the server can tell which it is, and an outage must be recognised without it."""

    @functools.cached_property
    def exact_collation(self) -> str | None:  # type: ignore[override]
        return "utf8mb4_nopad_bin" if self.connection.mysql_is_mariadb else "utf8mb4_0900_bin"

    def now(self, plus: float) -> str:
        return f"(UTC_TIMESTAMP(6) + INTERVAL {round(plus * 1e6)} MICROSECOND)"

    def using(self, index: str) -> str:
        return f" FORCE INDEX ({index})"

    def insert(self, table: str, rows: Sequence[Row], types: dict[str, str]) -> list[int]:
        rows = self._fitted(rows)
        if self.connection.mysql_is_mariadb:
            return super().insert(table, rows, types)
        with self.connection.cursor() as cursor:
            cursor.execute(*statements.insert_values(table, rows))
            first = cursor.lastrowid
        # InnoDB reserves all the ids of an INSERT ... VALUES at once.
        step = 1 if len(rows) == 1 else self.fetch("SELECT @@auto_increment_increment")[0][0]
        return list(range(first, first + step * len(rows), step))

    def update(self, table: str, rows: Sequence[Row], types: dict[str, str], where: Condition) -> int:
        return super().update(table, self._fitted(rows), types, where)

    def _fitted(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The server answers a statement over its packet size by hanging up, which looks like an outage."""
        if len(rows) > 1 or sum(map(operator.length_hint, rows[0].values())) <= LARGE_ROW:
            return rows
        row = {column: _packed(value) if type(value) is str else value for column, value in rows[0].items()}
        size = OVERHEAD + sum(_size_sent(value) for value in row.values() if isinstance(value, str))
        if size > (most := self.fetch("SELECT @@max_allowed_packet")[0][0]):
            raise InvalidPayload(
                f"Storing this takes {size:,} bytes, over the server's max_allowed_packet ({most:,}). "
                "Raise that to twice QUEUETY_MAX_PAYLOAD_BYTES."
            )
        return [row]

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

    def is_refusal(self, error: BaseException) -> bool:
        # A row, a packet or a result that is too large; text that a character set or collation cannot take.
        return bool(error.args) and error.args[0] in (1118, 1153, 1301, 1267, 1300, 1366, 3988)


def _size_sent(text: str) -> int:
    return len(text.encode()) + sum(map(text.count, "'\"\\"))


def _packed(text: str) -> str:
    """Escaping doubles a text of quotes, where base64 adds only a third."""
    data = text.encode()
    if len(text) < OVERHEAD or _size_sent(text) * 3 <= len(data) * 4:
        return text
    return Sql(f"CONVERT(FROM_BASE64('{base64.b64encode(data).decode()}') USING utf8mb4)")
