from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from queuety.metrics.collector import QueuetyCollector


def exposition(accept: str = "") -> tuple[bytes, str]:
    """The metrics, and their content type."""
    registry = CollectorRegistry()
    registry.register(QueuetyCollector())
    encode, content_type = choose_encoder(accept)
    return encode(registry), content_type


@require_safe
@never_cache
def metrics_view(request: HttpRequest) -> HttpResponse:
    """Answers anyone who can reach it: the project decides where it is routed and what guards it."""
    body, content_type = exposition(request.headers.get("Accept", ""))
    return HttpResponse(body, content_type=content_type)


# Under ATOMIC_REQUESTS a scrape could take SQLite's write lock, and an outage would be a 500.
for alias in settings.DATABASES:
    transaction.non_atomic_requests(alias)(metrics_view)
