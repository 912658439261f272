class Replicated:
    """Only "jobs" has Queuety's tables, so a statement of Queuety's that follows this router fails."""

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "queuety" else "default"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_migrate(self, db, app_label, **hints):
        return db == ("jobs" if app_label == "queuety" else "default")
