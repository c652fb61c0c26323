"""Files for `sidegate knowledge add`."""

import io

import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def _named(**members):
    return DictionaryObject(
        {
            NameObject(f"/{key}"): NameObject(each) if isinstance(each, str) else each
            for key, each in members.items()
        }
    )


def pdf(*pages, password=None):
    """Returns a PDF. Each page is a line of text, or the bytes of a content stream whose font is /F1."""
    writer, font = pypdf.PdfWriter(), _named(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        content.set_data(
            text if isinstance(text, bytes) else b"BT /F1 12 Tf 50 700 Td (%b) Tj ET" % text.encode()
        )
        page.update(_named(Resources=_named(Font=_named(F1=font))))
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(written := io.BytesIO())
    return written.getvalue()
