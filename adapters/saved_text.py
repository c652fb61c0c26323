"""Decodes files as editors save them, and finds the characters in them that only look like punctuation."""

import codecs
import re

# UTF-32 comes first, since one of its marks starts with one of UTF-16's.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_MARKS_OF_JOINED_FILES = re.compile("(?m)^\ufeff+")
_LOOKALIKE = re.compile("[\u00a0\u3000：，]")


class NotText(ValueError):
    """A file is not text in its encoding. `line` is where the first bad byte is."""

    def __init__(self, before: str) -> None:
        self.line = before.count("\n") + 1


def encoding_of(content: bytes) -> str | None:
    """Returns the encoding that the file's byte-order mark names, or None for UTF-8 and for no mark."""
    return next((name for name, marks in _MARKS.items() if content.startswith(marks)), None)


def decode(content: bytes, encoding: str | None = None) -> str:
    """Returns the text without byte-order marks, and with LF at the end of each line. Raises NotText."""
    encoding = encoding or encoding_of(content) or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise NotText(content[: getattr(error, "start", 0)].decode("latin-1")) from None
    if "\0" in text:  # It is probably UTF-16 without its mark.
        raise NotText(text.partition("\0")[0])
    return _MARKS_OF_JOINED_FILES.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def advice_near(text: str, line: int) -> list[str]:
    """Returns hints for a syntax error at this line. A parser often notices such an error a line late."""
    if _LOOKALIKE.search("".join(text.split("\n", line)[max(0, line - 2) : line])):
        return ["this line or the one before has a no-break space or full-width punctuation"]
    return []
