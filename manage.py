#!/usr/bin/env python
"""The example project's entry point. Start with `python manage.py demo`."""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")
    execute_from_command_line()
