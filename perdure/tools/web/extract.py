"""A program that turns HTML or a PDF into text: `extract.py KIND URL`, from stdin to JSON.

It is a process of its own, because a parser that is stuck in an untrusted file cannot be stopped in
a thread. It imports nothing of Perdure, so that it starts quickly.
"""

import io
import json
import resource
import sys
from contextlib import suppress

LONGEST = 2_000_000
"""The most characters of text that are extracted."""

_MEMORY = 2 * 2**30
_TOO_LITTLE = 500


def from_html(data: bytes, url: str) -> str:
    import trafilatura

    markup = data.decode()
    # A fragment with no `<html>` would not count as a page.
    markup = markup if "<html" in markup[:2000].lower() else f"<html>{markup}</html>"
    if (tree := trafilatura.load_html(markup)) is None:
        return ""
    title = " ".join((tree.findtext(".//title") or "").split())
    with suppress(ValueError):
        tree.make_links_absolute(url, handle_failures="ignore")
    main = trafilatura.extract(
        tree, url=url, output_format="markdown", include_links=True, favor_recall=True
    )
    if len(main or "") < _TOO_LITTLE:
        # An index or a status page has no article, and its links are what matters.
        from inscriptis.html_engine import Inscriptis
        from inscriptis.model.config import ParserConfig

        main = Inscriptis(tree, ParserConfig(display_links=True)).get_text().strip() or main
    return "\n\n".join(filter(None, (title, main)))


def from_pdf(data: bytes) -> str:
    from pypdf import PdfReader

    pages, size = [], 0
    for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, 1):
        if text := page.extract_text().strip():
            pages.append(f"[Page {number}]\n{text}")
        if (size := size + len(text)) > LONGEST:
            break
    return "\n\n".join(pages)


def main(kind: str, url: str) -> None:
    with suppress(ValueError, OSError):  # macOS does not allow this limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    data = sys.stdin.buffer.read()
    try:
        text = from_pdf(data) if kind == "PDF" else from_html(data, url)
        answer = {"text": text[: LONGEST + 1]}
    except Exception as error:
        answer = {"error": str(error)[:200] or type(error).__name__}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
