from typing import Any

from django.db import migrations, models

import queuety.models.base


def vacuum_often(apps: Any, schema_editor: Any) -> None:
    """By default PostgreSQL waits for a fifth of a table to die, so claims would slow as history grows."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE queuety_job SET "
            "(autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("name", queuety.models.base.NameField(max_length=255, primary_key=True, serialize=False)),
                ("value", models.BigIntegerField(db_default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("job_id", models.BigIntegerField(db_index=True)),
                ("attempt", models.IntegerField()),
                ("error", queuety.models.base.TextField()),
                (
                    "exception",
                    queuety.models.base.TextField(
                        help_text="The exception's dotted path; empty for a crash or timeout."
                    ),
                ),
                ("traceback", queuety.models.base.TextField()),
                ("created_at", queuety.models.base.MomentField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="GateLock",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "queuety_gate_lock",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="JobKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("key", queuety.models.base.NameField(db_column="dispatch_key", max_length=255)),
                (
                    "name",
                    queuety.models.base.NameField(
                        help_text="The handler, workflow or machine that first used the key.", max_length=255
                    ),
                ),
                ("target_id", models.BigIntegerField(db_index=True, null=True)),
                ("created_at", queuety.models.base.MomentField(db_index=True)),
            ],
            options={
                "verbose_name": "job dispatch key",
                "verbose_name_plural": "job dispatch keys",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="MachineKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("key", queuety.models.base.NameField(db_column="dispatch_key", max_length=255)),
                (
                    "name",
                    queuety.models.base.NameField(
                        help_text="The handler, workflow or machine that first used the key.", max_length=255
                    ),
                ),
                ("target_id", models.BigIntegerField(db_index=True, null=True)),
                ("created_at", queuety.models.base.MomentField(db_index=True)),
            ],
            options={
                "verbose_name": "machine dispatch key",
                "verbose_name_plural": "machine dispatch keys",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Pool",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("host", queuety.models.base.NameField(max_length=255)),
                ("pid", models.IntegerField()),
                (
                    "queues",
                    queuety.models.base.TextField(
                        help_text="JSON: the queues served, in order; empty for all."
                    ),
                ),
                ("min_workers", models.IntegerField()),
                ("max_workers", models.IntegerField()),
                ("threads", models.IntegerField()),
                (
                    "workers",
                    queuety.models.base.TextField(
                        help_text="JSON: each worker's id, pid, memory_mb and job_ids."
                    ),
                ),
                ("stale_timeout", models.FloatField()),
                ("stopping", models.BooleanField(db_default=False)),
                ("started_at", queuety.models.base.MomentField()),
                ("heartbeat_at", queuety.models.base.MomentField()),
                ("expires_at", queuety.models.base.MomentField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("gate", queuety.models.base.NameField(max_length=257, primary_key=True, serialize=False)),
                ("budget", models.BigIntegerField(null=True)),
                ("paused", models.BooleanField(db_default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("name", queuety.models.base.NameField(max_length=255, primary_key=True, serialize=False)),
                (
                    "timing",
                    queuety.models.base.TextField(
                        help_text="JSON: the cron expression and zone, or the interval, in force."
                    ),
                ),
                (
                    "replaced",
                    queuety.models.base.TextField(
                        help_text="JSON: the latest timings that a newer one has replaced."
                    ),
                ),
                (
                    "claimed_at",
                    queuety.models.base.MomentField(
                        help_text="Since when a replaced timing has asked to come back.", null=True
                    ),
                ),
                ("since", queuety.models.base.MomentField(help_text="What an interval counts from.")),
                ("next_at", queuety.models.base.MomentField()),
                ("paused", models.BooleanField(db_default=False)),
                (
                    "held",
                    models.BooleanField(
                        db_default=False, help_text="A run waits for the one before it to end."
                    ),
                ),
                ("last_run_at", queuety.models.base.MomentField(null=True)),
                ("last_job_id", models.BigIntegerField(null=True)),
                ("last_workflow_id", models.BigIntegerField(null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                (
                    "ahead",
                    models.FloatField(
                        db_default=0, help_text="Seconds that a test has added to this row's clock."
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "permissions": [
                    ("run_schedule", "Can run schedule"),
                    ("pause_schedule", "Can pause schedule"),
                    ("resume_schedule", "Can resume schedule"),
                ],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="UniqueKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("key", queuety.models.base.NameField(db_column="dispatch_key", max_length=255)),
                (
                    "name",
                    queuety.models.base.NameField(
                        help_text="The handler, workflow or machine that first used the key.", max_length=255
                    ),
                ),
                ("target_id", models.BigIntegerField(db_index=True, null=True)),
                ("created_at", queuety.models.base.MomentField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("key", queuety.models.base.NameField(db_column="dispatch_key", max_length=255)),
                (
                    "name",
                    queuety.models.base.NameField(
                        help_text="The handler, workflow or machine that first used the key.", max_length=255
                    ),
                ),
                ("target_id", models.BigIntegerField(db_index=True, null=True)),
                ("created_at", queuety.models.base.MomentField(db_index=True)),
            ],
            options={
                "verbose_name": "workflow dispatch key",
                "verbose_name_plural": "workflow dispatch keys",
                "db_table": "queuety_workflow_dispatch_keys",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", queuety.models.base.NameField(max_length=255)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        max_length=16,
                    ),
                ),
                ("allow_failures", models.BooleanField()),
                (
                    "callbacks",
                    queuety.models.base.TextField(
                        help_text="JSON: by occasion, the callbacks that have yet to fire."
                    ),
                ),
                ("total", models.BigIntegerField(db_default=0)),
                ("completed", models.BigIntegerField(db_default=0)),
                ("failed", models.BigIntegerField(db_default=0)),
                ("cancelled", models.BigIntegerField(db_default=0)),
                ("created_at", queuety.models.base.MomentField()),
                ("finished_at", queuety.models.base.MomentField(null=True)),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "permissions": [("cancel_batch", "Can cancel batch")],
                "default_permissions": ("view",),
                "indexes": [models.Index(fields=["status", "finished_at"], name="queuety_batch_status")],
            },
        ),
        migrations.CreateModel(
            name="HandlerTelemetry",
            fields=[
                (
                    "id",
                    models.BigIntegerField(
                        help_text="A digest of the handler and the period.", primary_key=True, serialize=False
                    ),
                ),
                ("handler", queuety.models.base.NameField(max_length=255)),
                (
                    "recorded_at",
                    queuety.models.base.MomentField(help_text="When the latest attempt was added."),
                ),
                ("runs", models.BigIntegerField(db_default=0)),
                ("errors", models.BigIntegerField(db_default=0)),
                ("total_ms", models.FloatField(db_default=0)),
                ("max_ms", models.FloatField(db_default=0)),
                ("memory_need_mb", models.FloatField(db_default=0)),
                (
                    "histogram",
                    queuety.models.base.TextField(
                        help_text="JSON: counts of durations by logarithmic bucket."
                    ),
                ),
            ],
            options={
                "verbose_name": "handler telemetry",
                "verbose_name_plural": "handler telemetry",
                "db_table": "queuety_handler_telemetry",
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["handler", "recorded_at"], name="queuety_telemetry_handler"),
                    models.Index(fields=["recorded_at", "runs", "errors"], name="queuety_telemetry_totals"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("handler", queuety.models.base.NameField(max_length=255)),
                ("queue", queuety.models.base.NameField(max_length=255)),
                ("group_1", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_2", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_3", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_4", queuety.models.base.NameField(max_length=255, null=True)),
                (
                    "options",
                    queuety.models.base.TextField(
                        help_text="JSON: the options that differ from their defaults."
                    ),
                ),
                (
                    "urgency",
                    models.SmallIntegerField(help_text="Minus the priority, so that indexes ascend."),
                ),
                ("cost_units", models.IntegerField()),
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("state", models.SmallIntegerField()),
                ("flags", models.SmallIntegerField(db_default=0)),
                ("lane", models.BigIntegerField()),
                ("payload", queuety.models.base.TextField()),
                ("attempts", models.IntegerField(db_default=0)),
                (
                    "free_retries",
                    models.SmallIntegerField(db_default=0, help_text="Reruns that spent no attempt."),
                ),
                ("after_id", models.BigIntegerField(null=True)),
                ("owner_kind", models.SmallIntegerField(db_default=0)),
                ("owner_id", models.BigIntegerField(null=True)),
                (
                    "owner_slot",
                    models.BigIntegerField(help_text="Which of its owner's jobs this is.", null=True),
                ),
                ("token", models.BigIntegerField(null=True)),
                ("pool_id", models.BigIntegerField(null=True)),
                ("worker_id", models.BigIntegerField(null=True)),
                ("result", queuety.models.base.TextField(null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                ("progress", queuety.models.base.TextField(null=True)),
                ("created_at", queuety.models.base.MomentField()),
                ("run_at", queuety.models.base.MomentField(null=True)),
                ("started_at", queuety.models.base.MomentField(null=True)),
                ("finished_at", queuety.models.base.MomentField(null=True)),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "permissions": [("retry_job", "Can retry job"), ("cancel_job", "Can cancel job")],
                "default_permissions": ("view",),
                "indexes": [
                    queuety.models.base.PartialIndex(
                        fields=["urgency", "id"],
                        lead="state",
                        name="queuety_job_ready",
                        only=models.Q(("state", 2), ("urgency__gte", -100)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["queue", "urgency", "id"],
                        lead="state",
                        name="queuety_job_ready_queue",
                        only=models.Q(("cost_units__gte", 0), ("state", 2)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["run_at"],
                        lead="state",
                        name="queuety_job_scheduled",
                        only=models.Q(("state", 1)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["lane", "urgency", "id"],
                        lead="state",
                        name="queuety_job_parked",
                        only=models.Q(("state", 3)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["pool_id"],
                        lead="state",
                        name="queuety_job_running",
                        only=models.Q(("state", 6)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["state", "owner_kind", "finished_at"],
                        lead=None,
                        name="queuety_job_finished",
                        only=models.Q(("finished_at__isnull", False)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["state"],
                        lead=None,
                        name="queuety_job_waiting",
                        only=models.Q(("state", 4), ("state", 5), _connector="OR"),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["after_id"],
                        lead=None,
                        name="queuety_job_after",
                        only=models.Q(("after_id__isnull", False)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["owner_id", "owner_kind", "owner_slot"],
                        lead=None,
                        name="queuety_job_owner",
                        only=models.Q(("owner_id__isnull", False)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Lane",
            fields=[
                ("handler", queuety.models.base.NameField(max_length=255)),
                ("queue", queuety.models.base.NameField(max_length=255)),
                ("group_1", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_2", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_3", queuety.models.base.NameField(max_length=255, null=True)),
                ("group_4", queuety.models.base.NameField(max_length=255, null=True)),
                (
                    "options",
                    queuety.models.base.TextField(
                        help_text="JSON: the options that differ from their defaults."
                    ),
                ),
                (
                    "urgency",
                    models.SmallIntegerField(help_text="Minus the priority, so that indexes ascend."),
                ),
                ("cost_units", models.IntegerField()),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("head_id", models.BigIntegerField()),
                (
                    "demand",
                    models.BigIntegerField(
                        help_text="Equal for lanes that a worker refuses for the same cause."
                    ),
                ),
                (
                    "gate",
                    queuety.models.base.NameField(
                        help_text="Where the lane holds its place.", max_length=257, null=True
                    ),
                ),
                (
                    "is_open",
                    models.BooleanField(
                        help_text="No shared limit is known to stand in the first job's way."
                    ),
                ),
                (
                    "due_at",
                    queuety.models.base.MomentField(help_text="When a rate limit next has room.", null=True),
                ),
                ("reason", models.CharField(max_length=32, null=True)),
                ("detail", queuety.models.base.TextField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["gate", "urgency", "head_id"], name="queuety_lane_gate"),
                    models.Index(fields=["is_open", "urgency", "head_id"], name="queuety_lane_open"),
                    queuety.models.base.PartialIndex(
                        fields=["due_at"],
                        lead=None,
                        name="queuety_lane_due",
                        only=models.Q(("due_at__isnull", False)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="MachineEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("machine_id", models.BigIntegerField()),
                ("event", models.CharField(max_length=32)),
                ("state", queuety.models.base.NameField(max_length=255)),
                ("from_state", queuety.models.base.NameField(max_length=255, null=True)),
                ("job_id", models.BigIntegerField(null=True)),
                ("cost_units", models.BigIntegerField()),
                ("created_at", queuety.models.base.MomentField()),
                ("detail", queuety.models.base.TextField(null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                (
                    "payload",
                    queuety.models.base.TextField(
                        help_text="A transition's payload, or the state at the start.", null=True
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["machine_id", "id"], name="queuety_machine_events")],
            },
        ),
        migrations.CreateModel(
            name="RateStart",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("gate", queuety.models.base.NameField(max_length=257)),
                ("expires_at", queuety.models.base.MomentField(db_index=True)),
            ],
            options={
                "db_table": "queuety_rate_start",
                "default_permissions": (),
                "indexes": [models.Index(fields=["gate", "expires_at"], name="queuety_rate_gate")],
            },
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "queue or group",
                "verbose_name_plural": "overview",
                "permissions": [
                    ("view_overview", "Can view overview"),
                    ("budget_overview", "Can change budget of queue or group"),
                    ("pause_overview", "Can pause queue"),
                    ("resume_overview", "Can resume queue"),
                ],
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("queuety.rule",),
        ),
        migrations.CreateModel(
            name="StateMachine",
            fields=[
                (
                    "limits",
                    queuety.models.base.TextField(help_text="JSON: each budget that is set, by name."),
                ),
                ("transitions", models.BigIntegerField(db_default=0)),
                ("cost_units", models.BigIntegerField(db_default=0)),
                ("reserved_units", models.BigIntegerField(db_default=0)),
                ("state_bytes", models.BigIntegerField(db_default=0)),
                ("started_workflows", models.BigIntegerField(db_default=0)),
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", queuety.models.base.NameField(max_length=255)),
                ("status", models.CharField(max_length=32)),
                ("current_state", queuety.models.base.NameField(max_length=255)),
                ("visit", models.BigIntegerField(help_text="Grows with each state entered.")),
                (
                    "phase",
                    models.CharField(
                        help_text="Of the action: due, started or returned.", max_length=16, null=True
                    ),
                ),
                ("job_id", models.BigIntegerField(help_text="The current state's action.", null=True)),
                (
                    "event",
                    queuety.models.base.NameField(
                        help_text="What led to the current state.", max_length=255, null=True
                    ),
                ),
                ("created_at", queuety.models.base.MomentField()),
                ("finished_at", queuety.models.base.MomentField(null=True)),
                ("definition_version", queuety.models.base.NameField(max_length=255, null=True)),
                ("definition_hash", models.CharField(max_length=64)),
                ("idempotency_key", queuety.models.base.NameField(max_length=255, null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                ("definition", queuety.models.base.TextField()),
                ("payload", queuety.models.base.TextField(help_text="The event's.")),
                ("state", queuety.models.base.TextField()),
            ],
            options={
                "verbose_name": "state machine",
                "verbose_name_plural": "state machines",
                "permissions": [
                    ("retry_statemachine", "Can retry state machine"),
                    ("cancel_statemachine", "Can cancel state machine"),
                    ("event_statemachine", "Can send an event to state machine"),
                    ("budget_statemachine", "Can change budgets of state machine"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["status", "id"], name="queuety_machine_status"),
                    models.Index(fields=["name", "id"], name="queuety_machine_name"),
                    queuety.models.base.PartialIndex(
                        fields=["status", "finished_at"],
                        lead=None,
                        name="queuety_machine_finished",
                        only=models.Q(("finished_at__isnull", False)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Workflow",
            fields=[
                (
                    "limits",
                    queuety.models.base.TextField(help_text="JSON: each budget that is set, by name."),
                ),
                ("transitions", models.BigIntegerField(db_default=0)),
                ("cost_units", models.BigIntegerField(db_default=0)),
                ("reserved_units", models.BigIntegerField(db_default=0)),
                ("state_bytes", models.BigIntegerField(db_default=0)),
                ("started_workflows", models.BigIntegerField(db_default=0)),
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", queuety.models.base.NameField(max_length=255)),
                ("status", models.CharField(max_length=32)),
                (
                    "step",
                    queuety.models.base.NameField(
                        help_text="The current step's name.", max_length=255, null=True
                    ),
                ),
                ("position", models.IntegerField(db_default=0, help_text="The current step's index.")),
                (
                    "visit",
                    models.BigIntegerField(
                        db_default=0, help_text="Grows with each step entered; 0 until started."
                    ),
                ),
                ("parent_id", models.BigIntegerField(null=True)),
                (
                    "root_id",
                    models.BigIntegerField(help_text="The first ancestor, whose row is the lock.", null=True),
                ),
                (
                    "tree_id",
                    models.BigIntegerField(help_text="The nearest ancestor with a tree budget.", null=True),
                ),
                ("tree_cost_units", models.BigIntegerField(null=True)),
                ("tree_reserved_units", models.BigIntegerField(db_default=0)),
                (
                    "undoing",
                    models.BigIntegerField(help_text="Once compensating: the visit reached.", null=True),
                ),
                ("due_at", models.FloatField(help_text="When the current delay or wait is over.", null=True)),
                ("deadline_at", models.FloatField(null=True)),
                ("wake_at", models.FloatField(null=True)),
                ("created_at", queuety.models.base.MomentField()),
                ("finished_at", queuety.models.base.MomentField(null=True)),
                ("definition_version", queuety.models.base.NameField(max_length=255, null=True)),
                ("definition_hash", models.CharField(max_length=64)),
                (
                    "definition_digest",
                    models.CharField(help_text="Of the text, handlers' options included.", max_length=64),
                ),
                ("idempotency_key", queuety.models.base.NameField(max_length=255, null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                (
                    "progress",
                    queuety.models.base.TextField(
                        help_text="JSON: the current step's own; NULL until entered.", null=True
                    ),
                ),
                ("definition", queuety.models.base.TextField()),
                (
                    "notes",
                    queuety.models.base.TextField(
                        help_text="JSON: loop counts, groups, and the age of state keys.", null=True
                    ),
                ),
                ("state", queuety.models.base.TextField()),
            ],
            options={
                "verbose_name": "workflow",
                "verbose_name_plural": "workflows",
                "permissions": [
                    ("retry_workflow", "Can retry workflow"),
                    ("cancel_workflow", "Can cancel workflow"),
                    ("pause_workflow", "Can pause workflow"),
                    ("resume_workflow", "Can resume workflow"),
                    ("approve_workflow", "Can approve workflow"),
                    ("reject_workflow", "Can reject workflow"),
                    ("input_workflow", "Can send input to workflow"),
                    ("signal_workflow", "Can send a signal to workflow"),
                    ("budget_workflow", "Can change budgets of workflow"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["status", "id"], name="queuety_workflow_status"),
                    models.Index(fields=["name", "id"], name="queuety_workflow_name"),
                    queuety.models.base.PartialIndex(
                        fields=["parent_id", "id"],
                        lead=None,
                        name="queuety_workflow_parent",
                        only=models.Q(("parent_id__isnull", False)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["root_id"],
                        lead=None,
                        name="queuety_workflow_root",
                        only=models.Q(("root_id__isnull", False)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["wake_at"],
                        lead=None,
                        name="queuety_workflow_wake",
                        only=models.Q(("wake_at__isnull", False)),
                    ),
                    queuety.models.base.PartialIndex(
                        fields=["status", "finished_at"],
                        lead=None,
                        name="queuety_workflow_finished",
                        only=models.Q(("finished_at__isnull", False)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowArtifact",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.BigIntegerField()),
                ("key", queuety.models.base.NameField(db_column="artifact_key", max_length=255)),
                ("is_bytes", models.BooleanField()),
                ("size", models.BigIntegerField()),
                ("job_id", models.BigIntegerField(null=True)),
                ("created_at", queuety.models.base.MomentField()),
                ("content", queuety.models.base.TextField(help_text="An encoded value, or bytes as base64.")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("workflow_id", "key"), name="queuety_workflow_artifact")
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowChunk",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.BigIntegerField()),
                ("slot", models.BigIntegerField()),
                ("position", models.IntegerField()),
                ("content", queuety.models.base.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("workflow_id", "slot", "position"), name="queuety_workflow_chunk"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.BigIntegerField()),
                ("event", models.CharField(max_length=32)),
                ("step", queuety.models.base.NameField(max_length=255, null=True)),
                ("visit", models.BigIntegerField()),
                ("job_id", models.BigIntegerField(null=True)),
                ("cost_units", models.BigIntegerField()),
                ("created_at", queuety.models.base.MomentField()),
                ("detail", queuety.models.base.TextField(null=True)),
                ("error", queuety.models.base.TextField(null=True)),
                (
                    "state",
                    queuety.models.base.TextField(help_text="Only if the event changed it.", null=True),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["workflow_id", "id"], name="queuety_workflow_events")],
            },
        ),
        migrations.CreateModel(
            name="WorkflowSignal",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.BigIntegerField()),
                ("name", queuety.models.base.NameField(max_length=255)),
                ("used", models.BooleanField()),
                ("created_at", queuety.models.base.MomentField()),
                ("data", queuety.models.base.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["workflow_id", "used", "name"], name="queuety_workflow_signals")
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowWatch",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.BigIntegerField()),
                ("root_id", models.BigIntegerField(help_text="The waiting run's lock.")),
                ("target_id", models.BigIntegerField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["workflow_id"], name="queuety_workflow_watches")],
            },
        ),
        migrations.RunPython(vacuum_often, migrations.RunPython.noop),
    ]
