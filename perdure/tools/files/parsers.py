"""A program that turns a page or a document into text: `parsers.py KIND URL`, from stdin to JSON.

It is a process of its own, because a parser that is stuck in an untrusted file cannot be stopped in
a thread. It imports nothing of Perdure, so that it starts quickly.
"""

import csv
import io
import json
import re
import resource
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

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


def from_pdf(data: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    # Many have a password only against printing or editing, and open without one.
    if reader.is_encrypted and not reader.decrypt(""):
        raise ValueError("it has a password. Ask for a copy without one")
    blank: list[str] = []
    for number, page in enumerate(reader.pages, 1):
        if text := page.extract_text().strip():
            yield f"[Page {number}]\n{text}"
        else:
            blank.append(str(number))
    if 0 < len(blank) < len(reader.pages):
        yield f"[These pages have no text, and may be scans: {', '.join(blank)}]"


def from_word(data: bytes) -> Iterator[str]:
    import mammoth
    from inscriptis import get_text
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig

    no_content = mammoth.images.img_element(lambda image: {"alt": image.alt_text or "image"})
    markup = mammoth.convert_to_html(io.BytesIO(data), convert_image=no_content).value
    config = ParserConfig(
        CSS_PROFILES["strict"], display_images=True, display_links=True, table_cell_separator=" | "
    )
    # The paragraphs in a table's cells leave lines that have only separators.
    text = re.sub(r"(?m)^ *\|[ |]*$\n?", "", get_text(markup, config))
    yield re.sub(r"\n\s*\n", "\n\n", text).strip()


def from_spreadsheet(data: bytes) -> Iterator[str]:
    from python_calamine import CalamineWorkbook

    def shown(cell: object) -> object:
        return f"{cell:.15g}" if isinstance(cell, float) else cell

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in book.sheet_names:
        sheet, table = book.get_sheet_by_name(name), io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        for row in sheet.iter_rows() if sheet.height else ():
            if table.tell() > LONGEST:
                break
            writer.writerow(map(shown, row))
        yield f"[Sheet {name}]\n{table.getvalue()}".strip()


def from_presentation(data: bytes) -> Iterator[str]:
    from pptx import Presentation

    def texts(shapes: Iterable[Any]) -> Iterator[str]:
        for shape in shapes:
            yield from texts(getattr(shape, "shapes", ()))
            if shape.has_text_frame:
                yield shape.text_frame.text.replace("\v", "\n")
            for row in shape.table.rows if getattr(shape, "has_table", False) else ():
                yield " | ".join(cell.text for cell in row.cells)

    for number, slide in enumerate(Presentation(io.BytesIO(data)).slides, 1):
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        spoken = f"Notes: {notes.text}" if notes and notes.text else ""
        yield "\n".join(filter(None, [f"[Slide {number}]", *texts(slide.shapes), spoken]))


def from_open_document(data: bytes) -> Iterator[str]:
    from odfdo import Document

    document = Document(io.BytesIO(data))
    if not (slides := document.body.get_elements("draw:page")):
        yield document.get_formatted_text().strip()
    for number, slide in enumerate(slides, 1):
        texts = (each.inner_text for each in slide.get_elements("descendant::text:p"))
        yield "\n".join(filter(None, [f"[Slide {number}]", *texts]))


_DOCUMENTS = {
    "PDF": from_pdf,
    "Word document": from_word,
    "spreadsheet": from_spreadsheet,
    "presentation": from_presentation,
    "OpenDocument file": from_open_document,
}


def _joined(parts: Iterable[str]) -> str:
    taken, size = [], 0
    for part in parts:
        taken.append(part)
        if (size := size + len(part)) > LONGEST:
            break
    return "\n\n".join(taken)


def main(kind: str, url: str) -> None:
    with suppress(ValueError, OSError):  # macOS does not allow this limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    data = sys.stdin.buffer.read()
    try:
        text = from_html(data, url) if kind == "page" else _joined(_DOCUMENTS[kind](data))
        answer = {"text": text[: LONGEST + 1]}
    except Exception as error:
        answer = {"error": str(error)[:200] or type(error).__name__}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
