"""Rego's `sprintf`, which hands Go's `fmt` whole numbers, floats, and the text of any other value."""

import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from proxy.policy.builtins import Builtins
from proxy.policy.builtins.values import Number, as_bytes, string, text_of

Operand = int | float | str

_DIRECTIVE = re.compile(
    r"%(?P<flags>[#0+ -]*)(?P<width>\*|[0-9]*)(?:\.(?P<precision>\*|[0-9]*))?"
    r"(?:\[(?P<index>[0-9]+)\])?(?P<verb>.?)",
    re.DOTALL,
)
_MAX_WIDTH = 10**6
_ESCAPES = dict(zip("\a\b\f\n\r\t\v\\", "abfnrtv\\", strict=True))
_BASES = {"v": "d", "d": "d", "b": "b", "o": "o", "O": "o", "x": "x", "X": "X"}
_BASE_MARKS = {"b": "0b", "o": "0", "x": "0x", "X": "0X"}


@dataclass(frozen=True)
class _Directive:
    verb: str
    flags: str = ""
    width: int = 0
    precision: int | None = None

    def padded(self, text: str) -> str:
        if "-" in self.flags:
            return text.ljust(self.width)
        return text.rjust(self.width, "0" if "0" in self.flags else " ")

    def signed(self, is_negative: bool, digits: str, *, fills: bool = True) -> str:
        """Returns a number with its sign, and with any zeros between the two."""
        sign = "-" if is_negative else "+" if "+" in self.flags else " " * (" " in self.flags)
        if fills and "0" in self.flags and "-" not in self.flags:
            return sign + digits.rjust(self.width - len(sign), "0")
        return replace(self, flags=self.flags.replace("0", "")).padded(sign + digits)


class _Operands:
    """The values of one call, which its directives use up in turn."""

    def __init__(self, values: list[Any]) -> None:
        self._operands = list(map(_operand, values))
        self._next, self._is_reordered = 0, False

    def formatted(self, found: re.Match[str]) -> str:
        """Returns the text of one directive. As in Go, a mistake in it is shown in that text."""
        verb, width = found["verb"], self._size(found["width"])
        precision = -1 if found["precision"] is None else self._size(found["precision"])
        mistakes = "%!(BADWIDTH)" * (width is None) + "%!(BADPREC)" * (precision is None)
        if found["index"]:
            self._is_reordered = True
            if not 0 < int(found["index"]) <= len(self._operands):
                return f"{mistakes}%!{verb}(BADINDEX)"
            self._next = int(found["index"]) - 1
        if verb in ("", "%"):
            return mistakes + (verb or "%!(NOVERB)")
        if (operand := self._take()) is None:
            return f"{mistakes}%!{verb}(MISSING)"
        flags = found["flags"] + "-" * ((width or 0) < 0)
        digits = None if precision is None or precision < 0 else precision
        return mistakes + _format(operand, _Directive(verb, flags, abs(width or 0), digits))

    def left_over(self) -> str:
        rest = [] if self._is_reordered else self._operands[self._next :]
        described = ", ".join(f"{_type_of(each)}={_format(each, _Directive('v'))}" for each in rest)
        return f"%!(EXTRA {described})" if rest else ""

    def _take(self) -> Operand | None:
        self._next += 1
        return self._operands[self._next - 1] if self._next <= len(self._operands) else None

    def _size(self, written: str) -> int | None:
        given = self._take() if written == "*" else int(written or 0)
        return given if isinstance(given, int) and abs(given) <= _MAX_WIDTH else None


def _sprintf(template: Any, values: Any) -> str:
    if not isinstance(values, list):
        raise TypeError("the values are no array")
    operands = _Operands(values)
    return _DIRECTIVE.sub(operands.formatted, string(template)) + operands.left_over()


def _operand(value: Any) -> Operand:
    if isinstance(value, Number):
        return float(value) if math.isfinite(float(value)) else value.literal
    return value if type(value) in (int, str) else text_of(value, _quoted)


def _type_of(operand: Operand) -> str:
    if isinstance(operand, int):
        return "int" if -(2**63) <= operand < 2**63 else "*big.Int"
    return "string" if isinstance(operand, str) else "float64"


def _format(operand: Operand, directive: _Directive) -> str:
    verb, kind = directive.verb, _type_of(operand)
    if verb == "v" and kind != "*big.Int":  # Go gives this flag another meaning there.
        directive = replace(directive, flags=directive.flags.replace("+", ""))
    if verb == "T":
        return directive.padded(kind[: directive.precision])
    if isinstance(operand, str) and verb in "vsqxX":
        return _string(operand, directive)
    if isinstance(operand, float) and verb in "veEfFgG":
        return _float(operand, directive)
    if isinstance(operand, int) and (verb in _BASES or (verb == "s" and kind != "int")):
        return _integer(operand, directive)
    if isinstance(operand, int) and kind == "int" and verb in "cqU":
        return _character(operand, directive)
    if kind == "*big.Int":
        return f"%!{verb}(big.Int={operand})"
    usual = replace(directive, verb={"int": "d", "float64": "g", "string": "s"}[kind])
    return f"%!{verb}({kind}={_format(operand, usual)})"


def _string(text: str, directive: _Directive) -> str:
    verb, flags = directive.verb, directive.flags
    if verb in "xX":
        raw, mark = as_bytes(text)[: directive.precision], "0x" * ("#" in flags)
        digits = (
            " ".join(f"{mark}{each:02x}" for each in raw) if " " in flags else mark * bool(raw) + raw.hex()
        )
        return directive.padded(digits.upper() if verb == "X" else digits)
    text = text[: directive.precision]
    if verb == "q" and "#" in flags and not re.search("[\x00-\x08\n-\x1f`\x7f\ufeff\udc80-\udcff]", text):
        text = f"`{text}`"
    elif verb == "q" or (verb == "v" and "#" in flags):
        text = _quoted(text, only_ascii=verb == "q" and "+" in flags)
    return directive.padded(text)


def _quoted(text: str, mark: str = '"', *, only_ascii: bool = False) -> str:
    """Returns the text as Go quotes it. Printable characters of every script stay as they are."""

    def escaped(character: str) -> str:
        code = ord(character)
        if character == mark or character in _ESCAPES:
            return "\\" + _ESCAPES.get(character, mark)
        if character.isprintable() and (code < 0x80 or not only_ascii):
            return character
        if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
            return f"\\x{code & 0xFF:02x}"
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return mark + text.translate({ord(each): escaped(each) for each in set(text)}) + mark


def _integer(number: int, directive: _Directive) -> str:
    verb, flags, precision = directive.verb, directive.flags, directive.precision
    digits = format(abs(number), _BASES.get(verb, "d"))
    if precision == 0 and number == 0:
        return " " * directive.width
    if precision is None and "0" in flags and "-" not in flags:
        precision = directive.width - len(replace(directive, width=0).signed(number < 0, ""))
    digits = digits.zfill(precision or 0)
    if "#" in flags and not (_BASES.get(verb) == "o" and digits[0] == "0"):
        digits = _BASE_MARKS.get(_BASES.get(verb, "d"), "") + digits
    return directive.signed(number < 0, "0o" * (verb == "O") + digits, fills=False)


def _character(code: int, directive: _Directive) -> str:
    if directive.verb == "U":
        digits = f"{code % 2**64:X}".zfill(max(4, directive.precision or 0))
        return replace(directive, flags=directive.flags.replace("0", "")).padded(f"U+{digits}")
    character = chr(code) if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else "\ufffd"
    is_quoted = directive.verb == "q"
    return directive.padded(
        _quoted(character, "'", only_ascii="+" in directive.flags) if is_quoted else character
    )


def _float(number: float, directive: _Directive) -> str:
    verb, precision = directive.verb, directive.precision
    if precision is None and verb in "vgG":
        shortest = Decimal(repr(abs(number))).normalize()
        is_plain = -4 <= shortest.adjusted() < 6
        digits = f"{shortest:f}" if is_plain else f"{abs(number):.{len(shortest.as_tuple().digits) - 1}e}"
    else:
        keeps_point = "#" * ("#" in directive.flags and verb != "v")
        digits = format(
            abs(number), f"{keeps_point}.{6 if precision is None else precision}{verb.replace('v', 'g')}"
        )
    return directive.signed(math.copysign(1, number) < 0, digits.upper() if verb == "G" else digits)


BUILTINS: Builtins = {"sprintf": _sprintf}
