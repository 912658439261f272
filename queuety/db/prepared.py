"""Prepared statements for a worker's claim transaction, on PostgreSQL with psycopg 3.

Planning these short statements costs the server several times what running them does, and Django's cursor
prepares nothing. They are only a cache: one that has gone missing is prepared again.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from psycopg import OperationalError, errors, pq
from psycopg.adapt import Transformer

MOST = 200
# The statement was deallocated, or a migration has changed its tables.
OUT_OF_DATE = ("26000", "0A000")

_names = (f"queuety_{number}".encode() for number in itertools.count())


class Prepared:
    """Those of one connection."""

    def __init__(self, raw: Any) -> None:
        self.pgconn = raw.pgconn
        self.encoding = raw.info.encoding
        self.transformer = Transformer(raw)
        self.names: dict[str, bytes] = {}
        self.seen: set[str] = set()

    def has(self, sql: str) -> bool:
        """Prepares a statement when it comes for the second time."""
        if sql in self.names:
            return True
        if sql not in self.seen or len(self.names) >= MOST:
            if len(self.seen) >= MOST:
                self.seen.clear()
            self.seen.add(sql)
            return False
        numbers = itertools.count(1)
        name = next(_names)
        self._checked(self.pgconn.prepare(name, re.sub("%s", lambda _: f"${next(numbers)}", sql).encode()))
        self.names[sql] = name
        return True

    def run_script(self, script: str) -> None:
        """Several statements in one round trip. The driver sends no BEGIN once the server reports one."""
        begin = "BEGIN; " if self.pgconn.transaction_status == pq.TransactionStatus.IDLE else ""
        self._checked(self.pgconn.exec_((begin + script).encode()))

    def fetch(self, sql: str, params: Sequence[Any]) -> list[Any]:
        result = self._run(sql, params)
        if not result.ntuples:
            return []
        self.transformer.set_pgresult(result)
        return self.transformer.load_rows(0, result.ntuples, tuple)

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        return self._run(sql, params).command_tuples or 0

    def _run(self, sql: str, params: Sequence[Any]) -> Any:
        values = [None if value is None else str(value).encode(self.encoding) for value in params]
        return self._checked(self.pgconn.exec_prepared(self.names[sql], values))

    def _checked(self, result: Any) -> Any:
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return result
        error = errors.error_from_result(result, self.encoding)
        if self.pgconn.status != pq.ConnStatus.OK:
            raise OperationalError(str(error))
        if error.sqlstate in OUT_OF_DATE:
            self.names.clear()
            raise errors.SerializationFailure(str(error))  # so the transaction is run again
        raise error
