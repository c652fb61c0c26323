"""From files, as people save them, to passages."""

import pytest

from adapters.errors import Unreadable
from proxy.apps.knowledge import files
from tests.support.documents import pdf

NOTES = "# 退款\n\n五个工作日内到账。\n\n```\n# not a heading\n```\n\n## Fees\n\nNone.\n"
PAGE = "<h1>退款</h1><script>evil()</script><p hidden>unseen</p><p>五天 &amp; <a href=x>more</a></p>"


@pytest.fixture
def read(tmp_path):
    def chunks_of(name, content, encoding=None):
        (file := tmp_path / name).write_bytes(content)
        return files.chunks_of(file, encoding)

    return chunks_of


def test_markdown_gives_the_same_passages_however_it_was_saved(read):
    clean = read("a.md", NOTES.encode())
    assert [each.section for each in clean] == ["退款", "Fees"]
    assert read("退款.MD", NOTES.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    for encoding in ("gb18030", "utf-16"):
        assert read("a.md", NOTES.encode(encoding), encoding) == clean


def test_html_gives_what_a_reader_sees(read):
    (chunk,) = read("a.html", PAGE.encode())
    assert (chunk.text, chunk.section) == ("# 退款\n\n五天 & more", "退款")
    assert read("a.htm", f'<meta charset="gbk">{PAGE}'.encode("gbk")) == [chunk]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (b"<head><title>FAQ</title><p>Text", "FAQ Text"),
        (b"<p>One<p hidden>Two<p>Three" + b"<p>x" * 600, "One Three" + " x" * 600),
        (
            b"<details><summary>Days</summary><div hidden=until-found>Two</div></details><main>End</main>",
            "Days Two End",
        ),
        ("<meta charset=gb2312>王堃".encode("gbk"), "王堃"),
        ("<meta charset=iso-8859-1>€50".encode("cp1252"), "€50"),
    ],
    ids=["no end of the head", "unclosed", "blocks", "gb2312", "latin-1"],
)
def test_html_is_read_as_a_browser_reads_it(read, content, wanted):
    assert {word for each in read("a.html", content) for word in each.text.split()} == set(wanted.split())


def test_underlined_headings_are_sections_and_front_matter_has_none(read):
    text = b"---\n# comment\ntitle: A\n---\n\nRefunds\n=======\nFive days.\n\nFees\n----\nNone."
    assert [each.section for each in read("a.md", text)] == [None, "Refunds", "Fees"]


def test_a_pdf_gives_its_pages_and_a_long_text_loses_no_word(read):
    assert [each[:2] for each in read("a.pdf", pdf("One.", "", "Three."))] == [("One.", 1), ("Three.", 3)]
    every = [f"é{number}" for number in range(2000)]
    chunks = read("a.txt", " ".join(every).encode())
    assert {word for each in chunks for word in each.text.split()} == set(every)
    assert max(len(each.text.encode()) for each in chunks) <= files.CHUNK_BYTES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", NOTES.encode("gb18030"), "--encoding"),
        ("a.txt", "plain".encode("utf-16-le"), "--encoding"),
        ("a.html", PAGE.encode("gbk"), "--encoding"),
        ("a.md", b" \n", "no text"),
        ("a.pdf", pdf(""), "OCR"),
        ("a.pdf", pdf("Secret.", password="x"), "password"),
        ("a.pdf", b"<html>", "cannot be read as a PDF"),
        ("a.docx", b"PK", "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_names_the_cause(read, name, content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(name, content)


@pytest.mark.parametrize("name", ["a.txt", "a.html"])
def test_a_named_encoding_garbles_no_file_that_is_in_another(read, name):
    text = "中文说明文件，保修期两年"
    for saved_as in ("utf-8", "utf-8-sig"):
        with pytest.raises(Unreadable, match="reads as UTF-8"):
            read(name, text.encode(saved_as), "gb18030")
    for saved_as, named in (("utf-16", "gb18030"), ("gb18030", "gb18030"), ("utf-8", "UTF8")):
        assert [each.text for each in read(name, text.encode(saved_as), named)] == [text]
