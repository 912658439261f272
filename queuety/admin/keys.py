from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from queuety.admin.lists import Query, Sheet
from queuety.admin.section import Context, Section
from queuety.exceptions import NotFound
from queuety.reports import runs
from queuety.text import storable

TARGETS = {"jobkey": "job", "workflowkey": "workflow", "machinekey": "statemachine"}


class KeyAdmin(Section):
    list_page = "key_list"
    item_page = "key"

    def find(self, key: str) -> Any:
        for row in self.model.objects.filter(digest=storable(key)):
            return row
        raise NotFound(_("There is no such key."))

    def list_context(self, request: HttpRequest) -> Context:
        query = Query(request)
        sheet = Sheet(query, runs.find_keys(self.model, text=query.text, offset=query.offset))
        return self._keys(runs.in_order(self.model.objects, sheet.ids)) | {"sheet": sheet}

    def item_context(self, request: HttpRequest, key: Any) -> Context:
        return self._keys([key])

    def _keys(self, keys: list[Any]) -> Context:
        target = TARGETS[self.model._meta.model_name]
        rows = self.opts.apps.get_model("queuety", target).objects.filter(id__in=[k.target_id for k in keys])
        kept = {row.id: row.status for row in rows.only("state" if target == "job" else "status")}
        return {"target": target, "keys": [(key, kept.get(key.target_id)) for key in keys]}
