"""Fields, indexes and managers that behave the same on every database."""

from datetime import datetime
from typing import Any, TypeVar

from django.db import models

from queuety import clock, db
from queuety.text import MAX_NAME_LENGTH

M = TypeVar("M", bound=models.Model)


class NameField(models.CharField):
    """Compares exactly: case, accents and trailing spaces all count."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("max_length", MAX_NAME_LENGTH)
        super().__init__(*args, **kwargs)

    def check(self, **kwargs: Any) -> list[Any]:
        # A gate's 257 characters take at most 1,028 bytes, and InnoDB's keys may have 3,072.
        return [message for message in super().check(**kwargs) if message.id != "mysql.W003"]

    def db_parameters(self, connection: Any) -> Any:
        return {**super().db_parameters(connection), "collation": db.dialect_of(connection).exact_collation}


class TextField(models.TextField):
    """Holds any character, whatever a MySQL database's default character set."""

    def db_parameters(self, connection: Any) -> Any:
        return {**super().db_parameters(connection), "collation": db.dialect_of(connection).exact_collation}


class MomentField(models.DateTimeField):
    """Stored as UTC whatever USE_TZ says, so that it compares with the database's clock."""

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = value if prepared else self.get_prep_value(value)
        return (
            db.dialect_of(connection).timestamp(clock.aware(value)) if isinstance(value, datetime) else value
        )

    def from_db_value(self, value: datetime | None, expression: Any, connection: Any) -> datetime | None:
        if value is None:
            return None
        # Elsewhere, Django has labelled the stored UTC with the connection's own zone.
        stored = value if connection.vendor == "postgresql" else value.replace(tzinfo=None)
        return clock.for_project(clock.from_database(stored))


class PartialIndex(models.Index):
    """Holds only the rows that match `only`. MySQL cannot, and puts the field `lead` first instead."""

    def __init__(self, *, only: models.Q, lead: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.only = only
        self.lead = lead

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        if schema_editor.connection.features.supports_partial_indexes:
            index = models.Index(fields=self.fields, name=self.name, condition=self.only)
        else:
            index = models.Index(fields=[*filter(None, [self.lead]), *self.fields], name=self.name)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "only": self.only, "lead": self.lead}


class Manager(models.Manager[M]):
    """Reads and writes on QUEUETY_DATABASE, whatever the project's routers say."""

    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().using(self._db or db.alias())


class Table(models.Model):
    """The base of Queuety's models. They refer to each other by plain ids: a constraint would take locks."""

    objects = Manager[Any]()

    class Meta:
        abstract = True
        base_manager_name = "objects"

    def save(self, **kwargs: Any) -> None:
        super().save(**{**kwargs, "using": kwargs.get("using") or db.alias()})


class DispatchKey(Table):
    """A key that was claimed, and what it started. The digest is the primary key because a duplicate in
    any other unique index makes MySQL lock the gap beside it, and so hold up other callers."""

    digest = models.CharField(primary_key=True, max_length=64)
    key = NameField(db_column="dispatch_key")
    name = NameField(help_text="The handler, workflow or machine that first used the key.")
    target_id = models.BigIntegerField(null=True, db_index=True)
    created_at = MomentField(db_index=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self.key)
