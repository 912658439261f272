"""A task in a module that no process imports at start."""

from tests.integration.tasks import task


@task
def subtract(a, b):
    return a - b
