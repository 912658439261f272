"""The models, imported on first use, so that importing Queuety needs no loaded apps."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from queuety.models import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        from queuety import models

        globals()[name] = model = getattr(models, name)
        return model
