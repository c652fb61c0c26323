"""Splits a file into chunks. Only `sidegate knowledge add` imports this, so no sidecar parses a PDF."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

import pypdf
import webencodings
from bs4.dammit import EncodingDetector
from semantic_text_splitter import MarkdownSplitter, TextSplitter

from adapters import saved_text
from adapters.errors import Malformed, TooLarge
from proxy.apps.knowledge import html_text, pdf_text, words
from proxy.apps.knowledge.document_store import Chunk

MAX_BYTES = 64 * 1024**2
CHUNK_BYTES, OVERLAP_BYTES = 1000, 100
"""A chunk is about 250 tokens of English or 330 Chinese characters, which small models embed whole."""
TEXT, MARKDOWN, HTML, PDF = (".txt", ".text"), (".md", ".markdown"), (".html", ".htm"), (".pdf",)
SUFFIXES = (*TEXT, *MARKDOWN, *HTML, *PDF)
_LONGEST_HEADING = 120
_FENCE_OR_HEADING = re.compile(
    r"(?ms)\A---[ \t]*\n.*?^---[ \t]*$|^(```|~~~).*?^\1"
    r"|^(?:#{1,6}[ \t\u3000]+|(?=\S[^\n]*\n(?:={3,}|-{3,})[ \t]*$))([^\n]+)"
)
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def chunks_of(file: Path, encoding: str | None = None) -> list[Chunk]:
    """Returns the chunks of a text, Markdown, HTML or PDF file. Raises Unreadable or OSError."""
    suffix = file.suffix.lower()
    if file.stat().st_size > MAX_BYTES:
        raise TooLarge(f"it is over {MAX_BYTES // 1024**2} MiB; split it")
    if suffix in PDF:
        chunks = [each._replace(page=page) for page, text in _pages(file) for each in _split(text)]
    elif suffix in HTML:
        chunks = _split_markdown(_as_markdown(*_content_of(file, encoding)))
    elif suffix in SUFFIXES:
        chunks = (_split_markdown if suffix in MARKDOWN else _split)(_text_of(*_content_of(file, encoding)))
    else:
        raise Malformed(f"its name must end in one of {', '.join(SUFFIXES)}")
    if not chunks:
        raise Malformed("it has no text" + "; a scan needs OCR first" * (suffix in PDF))
    return [each._replace(terms=" ".join(words.terms_in(text_to_find(each)))) for each in chunks]


def text_to_find(chunk: Chunk) -> str:
    """Returns the text to index and embed. It includes the heading, which a passage may never repeat."""
    return (
        f"{chunk.section}\n{chunk.text}" if chunk.section and chunk.section not in chunk.text else chunk.text
    )


def pages_without_text(chunks: list[Chunk]) -> list[int]:
    pages = {each.page or 0 for each in chunks}
    return [page for page in range(1, max(pages)) if page not in pages]


def _wrong_encoding(name: str) -> str:
    return f"it is not {name} text; add it alone and name its --encoding, such as gb18030 or utf-16"


def _content_of(file: Path, named: str | None) -> tuple[bytes, str | None]:
    """Returns a file's bytes, and its encoding if that is known.

    UTF-8 is refused under any other name, because most of it would pass for GB18030 and become nonsense.
    """
    content = file.read_bytes()
    names_another = named and not codecs.lookup(named).name.startswith("utf-8")
    if names_another and not content.isascii() and content.decode(errors="ignore").encode() == content:
        raise Malformed("it reads as UTF-8; leave out --encoding, or save it as UTF-8 if it is not")
    return content, saved_text.encoding_of(content) or named


def _text_of(content: bytes, encoding: str | None) -> str:
    advice = _wrong_encoding(encoding or "UTF-8")
    try:
        text = saved_text.decode(content, encoding)
    except saved_text.NotText:
        raise Malformed(advice) from None
    if _NOT_TEXT.search(text):
        raise Malformed(advice)
    return text


def _as_markdown(content: bytes, encoding: str | None) -> str:
    label = EncodingDetector.find_declared_encoding(content, is_html=True) or "utf-8"
    try:
        text = content.decode(encoding) if encoding else webencodings.decode(content, label, "strict")[0]
    except (UnicodeError, LookupError):
        raise Malformed(_wrong_encoding(encoding or label)) from None
    try:
        return _NOT_TEXT.sub("", html_text.as_markdown(text.removeprefix("\ufeff")))
    except RecursionError:
        raise Malformed("its elements are nested too deeply") from None


def _pages(file: Path) -> Iterator[tuple[int, str]]:
    content = io.BytesIO(file.read_bytes())
    try:
        texts = [pdf_text.text_of(page) for page in pypdf.PdfReader(content).pages]
    except pypdf.errors.FileNotDecryptedError:
        raise Malformed("it needs a password; save a copy without one") from None
    except Exception as error:  # A damaged file can make the library raise anything.
        raise Malformed(f"it cannot be read as a PDF: {error}") from None
    return enumerate((_NOT_TEXT.sub("", text) for text in texts), 1)


def _size(text: str) -> int:
    return len(text.encode())


def _split(text: str) -> list[Chunk]:
    return list(map(Chunk, TextSplitter.from_callback(_size, CHUNK_BYTES, OVERLAP_BYTES).chunks(text)))


def _split_markdown(text: str) -> list[Chunk]:
    """Splits each section separately, so that a chunk's heading is true for all of its text."""
    splitter, chunks = MarkdownSplitter.from_callback(_size, CHUNK_BYTES, OVERLAP_BYTES), list[Chunk]()
    headings = [match for match in _FENCE_OR_HEADING.finditer(text) if match[2]]
    start, section = 0, None
    for before, heading in zip([None, *headings], [*headings, None], strict=True):
        end = heading.start() if heading else len(text)
        section = before[2].strip()[:_LONGEST_HEADING] if before else None
        if heading and not text[before.end() if before else 0 : end].strip():
            continue  # A heading with nothing under it stays with the next.
        chunks += [Chunk(each, section=section) for each in splitter.chunks(text[start:end])]
        start = end
    return chunks
