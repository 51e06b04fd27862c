"""Whether an answer is HTML."""

import re

from perdure.network import http

_STARTS_AS_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body)\b", re.I)


def is_html(response: http.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/xhtml+xml" or _STARTS_AS_HTML.match(response.body):
        return kind in ("", "text/html", "application/xhtml+xml", "application/octet-stream")
    # Scripts label whatever they print as HTML, and its line breaks must survive.
    body = response.body.lstrip()
    return kind == "text/html" and b"<" in body and not body.startswith((b"{", b"["))
