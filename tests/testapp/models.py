from django.db import models


class Effect(models.Model):
    """A write that a handler makes, to count afterwards."""

    label = models.CharField(max_length=100)
    job = models.ForeignKey("queuety.Job", null=True, on_delete=models.PROTECT)
