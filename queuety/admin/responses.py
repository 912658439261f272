"""Pages and downloads, in which users' text stays text."""

import re

from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.utils.http import content_disposition_header

from queuety.text import printable

# Control characters, those that reorder the text around them, and surrogates, which UTF-8 cannot hold.
UNSEEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Users' own angle brackets have been escaped, so any that are left belong to tags.
TAG_OR_UNSEEN = re.compile(f"(<[^>]*>)|{UNSEEN.pattern}")


class Page(TemplateResponse):
    """Spells out what would be invisible, once for the whole page, so that no template can forget to."""

    @property
    def rendered_content(self) -> str:
        html: str = super().rendered_content
        return TAG_OR_UNSEEN.sub(_spelled_out, html) if UNSEEN.search(html) else html


def _spelled_out(found: re.Match[str]) -> str:
    if found[1]:
        # A form must send a field's value back as it was.
        return UNSEEN.sub(lambda char: f"&#{ord(char[0])};", found[1])
    return printable(found[0])


def attachment(content: str | bytes, filename: str) -> HttpResponse:
    """Never shown by the browser, whatever it holds."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    headers = {
        "Content-Disposition": content_disposition_header(True, re.sub(r"[^\w.-]+", "_", filename)),
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(content, content_type="application/octet-stream", headers=headers)
