from tests.admin import scene


def test_every_page_loads(it, admin_client):
    for label, (_, url) in (scene.pages(it) | scene.forms(it) | scene.downloads(it)).items():
        assert admin_client.get(url).status_code == 200, label
