"""django-tasks-db, on Django 6.0 or later."""

from django.core.management import call_command
from django.db import transaction
from django.tasks import task

from tests.benchmarks import trace
from tests.benchmarks.contenders import start_django

start_django("django_tasks_db", TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}})

IS_POOL = False
BACKLOG = "SELECT 1 FROM django_tasks_database_dbtaskresult WHERE status <> 'SUCCESSFUL' LIMIT 1"


@task
def perform(kind, number):
    trace.perform(kind, number)


def install():
    call_command("migrate", verbosity=0)


def submit(kind, number):
    perform.enqueue(kind, number)


@transaction.atomic
def submit_many(kind, numbers):
    for number in numbers:
        submit(kind, number)


def serve():
    call_command("db_worker", "--no-startup-delay", verbosity=0)
