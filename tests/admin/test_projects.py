"""The admin under settings that differ from a new project's."""

import re

import pytest
from django.contrib import admin
from django.db import connection
from django.urls import path
from django.utils.translation import trans_real

import queuety.admin
from queuety import models
from tests.admin import scene
from tests.admin.scene import url
from tests.factories import JobFactory

other_site = admin.AdminSite(name="ops")
queuety.admin.register(other_site)
other_site.unregister(models.HandlerTelemetry)
urlpatterns = [path("admin/", admin.site.urls), path("ops/", other_site.urls)]


def test_naive_times_and_a_language_that_writes_numbers_otherwise(it, admin_client, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Kolkata"
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    job = JobFactory(id=10**9)
    assert 'value="1000000000"' in admin_client.get(url("job")).text
    for label, (_, address) in (scene.pages(it) | scene.forms(it)).items():
        response = admin_client.get(address)
        assert response.status_code == 200, label
        assert not re.search(r' (width|height|x|y|viewBox)="[^"]*,', response.text), label
    assert re.search(r">(just now|[0-9]+ (s|min) ago) · ", admin_client.get(url("job", job.id)).text)


@pytest.mark.urls(__name__)
def test_another_admin_site_keeps_its_links_to_itself(admin_client):
    job = JobFactory(buried=True)
    page = admin_client.get(f"/ops/queuety/job/{job.id}/change/").text
    assert '"/admin/' not in page
    assert admin_client.post(re.search(r'action="(/ops/queuety/[^"]+)"', page)[1]).url.startswith("/ops/")


def test_an_action_works_with_atomic_requests(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    depths, outer = [], len(connection.atomic_blocks)
    monkeypatch.setattr(queuety, "retry_job", lambda _: depths.append(len(connection.atomic_blocks)))
    admin_client.post(url("job", JobFactory(buried=True).id, "action", "retry"))
    assert depths == [outer]


@pytest.mark.once
def test_pages_go_through_translation_and_hold_no_inline_code(it, admin_client, monkeypatch):
    monkeypatch.setattr(trans_real.DjangoTranslation, "gettext", lambda _, message: f"«{message}»")
    for label, (_, address) in (scene.pages(it) | scene.forms(it)).items():
        if "history" not in label:
            page = admin_client.get(address).text.split('id="queuety"')[1].split("</main>")[0]
            labels = re.findall(r"<(?:h2|th|dt|button|label)\b[^>]*>\s*([^<\s][^<]*)", page)
            assert [each for each in labels if not each.startswith("«")] == [], label
            assert not re.search(r"<script|<style| style=| on[a-z]+=", page), label
