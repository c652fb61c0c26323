"""Files as editors save them, and the characters in them that only look like punctuation."""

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
    def __init__(self, before: str) -> None:
        self.line = before.count("\n") + 1


def encoding_of(content: bytes) -> str | None:
    """If a byte-order mark says that it is not UTF-8."""
    return next((name for name, marks in _MARKS.items() if content.startswith(marks)), None)


def decode(content: bytes, encoding: str | None = None) -> str:
    """Without byte-order marks, and with LF at the end of each line. Raises NotText."""
    encoding = encoding or encoding_of(content) or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise NotText(content[: getattr(error, "start", 0)].decode("latin-1")) from None
    if "\0" in text:  # UTF-16 without its mark.
        raise NotText(text.partition("\0")[0])
    return _MARKS_OF_JOINED_FILES.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def advice_near(text: str, line: int) -> list[str]:
    """For a syntax error, which a parser often notices a line late."""
    if _LOOKALIKE.search("".join(text.split("\n", line)[max(0, line - 2) : line])):
        return ["this line or the one before has a no-break space or full-width punctuation"]
    return []
