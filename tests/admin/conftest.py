import shutil

import pytest
from django.conf import settings
from django.db import connections

from tests.admin import scene


@pytest.fixture
def it(db, own_registrations):
    return scene.build()


@pytest.fixture
def page(live_server, admin_client, monkeypatch):
    """A browser tab that is logged in. A script error, or a request to another host, fails the test."""
    api = pytest.importorskip("playwright.sync_api", reason="Browser tests need the extra `browser`.")
    chromium = shutil.which("chromium") or pytest.skip("Browser tests need Debian's `chromium`.")
    # Playwright keeps an event loop in this thread, which Django takes for async code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    session = admin_client.cookies[settings.SESSION_COOKIE_NAME]
    faults = []
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page(base_url=live_server.url, viewport={"width": 1280, "height": 900})
        tab.context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
        tab.on("pageerror", faults.append)
        tab.on("request", lambda sent: sent.url.startswith(live_server.url) or faults.append(sent.url))
        yield tab
        browser.close()
        # Django keeps separate ones for that loop, which are out of reach once it ends.
        connections.close_all()
    assert faults == []
