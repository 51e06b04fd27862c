"""PDFs and office documents for tests."""

import io
from zipfile import ZipFile

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def pdf(*texts, password=None):
    writer, file = PdfWriter(), io.BytesIO()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    resources = DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})
    for key in ("/F1", "/Font"):
        resources = DictionaryObject({NameObject(key): resources})
    for text in texts:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = resources
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "the author's", algorithm="AES-128")
    writer.write(file)
    return file.getvalue()


def docx():
    def paragraph(text):
        return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"

    cells = "".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in ("Miete", "900 €"))
    body = f"{paragraph('Größe')}<w:tbl><w:tr>{cells}</w:tr></w:tbl>"
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with ZipFile(file := io.BytesIO(), "w") as archive:
        markup = f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", markup)
    return file.getvalue()


def xlsx():
    from xlsxwriter import Workbook

    with Workbook(file := io.BytesIO()) as book:
        book.add_worksheet("Costs").write_row(0, 0, ["Rent, flat", 900, 0.1 + 0.2])
        book.add_worksheet("Empty")
    return file.getvalue()


def pptx():
    from pptx import Presentation

    deck, file = Presentation(), io.BytesIO()
    slide = deck.slides.add_slide(deck.slide_layouts[0])
    slide.shapes.title.text = "Plan"
    slide.shapes.add_table(1, 2, 0, 0, 99, 99).table.cell(0, 1).text = "May"
    slide.notes_slide.notes_text_frame.text = "Smile."
    deck.save(file)
    return file.getvalue()


def open_document(kind):
    from odfdo import Document, DrawPage, Frame, Paragraph, Table

    document, file = Document(kind), io.BytesIO()
    document.body.clear()
    if kind == "presentation":
        document.body.append(page := DrawPage("one"))
        page.append(Frame.text_frame("Plan"))
    elif kind == "spreadsheet":
        document.body.append(table := Table("Costs"))
        table.set_values([["Rent", 900]])
    else:
        document.body.append(Paragraph("Größe"))
    document.save(file)
    return file.getvalue()
