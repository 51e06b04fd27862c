"""`read_file` on files that are not plain text."""

import pytest

from perdure.tools.base import ToolError
from perdure.tools.files import documents
from perdure.tools.files.read_write import ReadFile
from tests.support.documents import docx, open_document, pdf, pptx, xlsx
from tests.support.images import PNG
from tests.support.keys import github_token


async def read(bench, name, content, **arguments):
    bench.put(name, content)
    return (await bench.do(ReadFile(), path=name, **arguments)).result


@pytest.mark.parametrize(
    ("name", "make", "text"),
    [
        ("no-ending", lambda: pdf("Open", password=""), "[Page 1]\nOpen"),
        ("a.docx", docx, "Größe\n\nMiete | 900 €"),
        ("A.XLSX", xlsx, '[Sheet Costs]\n"Rent, flat",900,0.3\n\n[Sheet Empty]'),
        ("a.pptx", pptx, "[Slide 1]\nPlan\n | May\nNotes: Smile."),
        ("a.odt", lambda: open_document("text"), "Größe"),
        ("a.ods", lambda: open_document("spreadsheet"), "[Sheet Costs]\nRent,900"),
        ("a.odp", lambda: open_document("presentation"), "[Slide 1]\nPlan"),
        ("text.xls", lambda: "a,b\n", "a,b\n"),
    ],
)
async def test_a_document_is_read_as_text(bench, name, make, text):
    assert (await read(bench, name, make())).text == text


async def test_a_pdf_is_paged_and_masked_and_its_scanned_pages_are_named(bench):
    content = pdf("First", "", github_token())
    first = (await read(bench, "a.pdf", content, limit=2)).text
    assert first == "[Page 1]\nFirst\n[Lines 1-2 of 7. Read on with offset=3.]"
    rest = (await read(bench, "a.pdf", content, offset=3)).text
    assert "[Page 3]\n[secret:github_token]" in rest and "may be scans: 2]" in rest


@pytest.mark.parametrize(
    ("name", "make", "why"),
    [
        ("a.pdf", lambda: pdf(""), "may be a scan"),
        ("a.pdf", lambda: pdf("Closed", password="x"), "it has a password"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "has a password, or"),
        ("a.docx", lambda: docx()[:99], "Word document cannot be read"),
        ("a.pdf", lambda: b"%PDF-" + bytes(documents.LARGEST), "over the limit of 50 MB"),
    ],
)
async def test_a_document_that_cannot_be_read_says_why(bench, name, make, why):
    with pytest.raises(ToolError, match=why):
        await read(bench, name, make())


async def test_a_missing_library_is_named(bench, monkeypatch):
    monkeypatch.setattr(documents, "find_spec", lambda name: None)
    with pytest.raises(ToolError, match="perdure install documents"):
        await read(bench, "a.docx", docx())


async def test_an_image_is_shown_and_any_other_kind_is_an_error(bench):
    shown = await read(bench, "a.png", PNG)
    assert [image.media_type for image in shown.images] == ["image/png"] and not shown.is_error
    for content, why in ((PNG[:30], "damaged"), (bytes(range(256)), "only PDF, office")):
        result = await read(bench, "b", content)
        assert result.is_error and why in result.text and not result.images
