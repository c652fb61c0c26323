"""The types of configuration values, with their parsers: durations, sizes, rates, addresses and patterns."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, PlainValidator, SecretStr, WithJsonSchema

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_AMOUNT = re.compile(rf"({_NUMBER})? ?([a-z]*)")
_SCHEMES = {"sql": ("postgresql", "postgres", "sqlite"), "queue": ("amqp", "amqps", "redis", "rediss")}
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_LOOKALIKE = re.compile("[，、；“”‘＊｛｝／\u00a0\u200b\u2060\ufeff]|^\u3000|\u3000$")
_SEGMENT = re.compile(r"[^{}]*(?:\{[^{}]+\}[^{}]*)*")


def _reject_lookalikes(value: str) -> None:
    """Raises ValueError for full-width punctuation or an invisible character.

    A pattern that holds one matches nothing, so a denial or a limit would silently not apply.
    """
    if found := _LOOKALIKE.search(value):
        name = unicodedata.name(found[0]).lower()
        raise ValueError(f"it has the character '{name}'; write ASCII punctuation, and nothing invisible")


def _amount(value: Any, units: dict[str, Any], advice: str, default: str = "0") -> float:
    match = _AMOUNT.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units or not float(match[1] or default):
        raise ValueError(advice)
    return float(match[1] or default) * float(units[match[2]])


def _duration(value: Any) -> float:
    return _amount(value, _SECONDS, "write a duration above zero with its unit: 500ms, 30s, 5m, 12h or 180d")


def _wait(value: Any) -> float:
    return 0.0 if re.fullmatch(r"0+ ?[a-z]*", str(value).strip()) else _duration(value)


def _size(value: Any) -> int:
    return int(_amount(value, _BYTES, "write a size such as 512KiB or 32MiB"))


def _share(value: Any) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", str(value).strip())
    if not match or not 0 < (share := float(match[1] + "e-2" * bool(match[2]))) <= 1:
        raise ValueError("write a share above 0 and up to 1, such as 0.8 or 80%")
    return share


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError("write the name of a time zone, such as UTC or Asia/Shanghai") from None
    return name


class Rate(NamedTuple):
    """An amount for each period of `seconds`, with the `text` that it was written as."""

    amount: int
    seconds: float
    text: str


def _rate(value: Any) -> Rate:
    advice = "write a whole number and a period, such as 10/s, 60/min, 100/5m, 1000/hour or 5000/day"
    amount, _, period = str(value).partition("/")
    if not amount.strip().isdecimal() or not int(amount):
        raise ValueError(advice)
    return Rate(int(amount), _amount(period, _SECONDS, advice, default="1"), str(value))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Address(NamedTuple):
    host: str
    port: int

    @property
    def local_url(self) -> str:
        """The URL at which a process on this host reaches the address."""
        local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{self._replace(host=local)}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(value: Any) -> Address:
    match = re.fullmatch(r"(?:([\w.-]+):|\[([0-9a-fA-F:.]+)\]:)?([0-9]{1,5})", str(value))
    if not match or int(match[3]) > 65535:
        raise ValueError("write an address as host:port, such as 127.0.0.1:7070")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


class RequestLine(NamedTuple):
    method: str
    path: str


def _request_line(value: Any) -> RequestLine:
    match = re.fullmatch(r"(\w+) +(/[^\s?#]*)", str(value).strip())
    if not match or match[1].upper() not in _METHODS:
        raise ValueError("write a method and a path without a query, such as POST /orders/{order_id}/cancel")
    _reject_lookalikes(match[2])
    if re.search(r"/[:<]", match[2]):
        raise ValueError("write a parameter of the path as {name}")
    if not all(_SEGMENT.fullmatch(segment) for segment in match[2].split("/")):
        raise ValueError("write a parameter of the path as {name}, within one segment")
    if "}{" in match[2]:
        raise ValueError("two {parameters} of the path need some text between them, to be told apart")
    names = re.findall(r"\{(.*?)\}", match[2])
    if len(names) != len(set(names)):
        raise ValueError("each {parameter} of the path needs its own name")
    return RequestLine(match[1].upper(), match[2])


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", value):
        raise ValueError("write a URL that starts with http:// or https://")
    return value


def _base_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError("a base URL takes no query and no credentials; use `api_key` or `auth` for those")
    return value.rstrip("/")


def upstream_url(url: str, kind: str, folder: Path) -> str:
    """Returns the checked and normalised URL for an upstream of this kind. Raises ValueError."""
    if kind in ("mcp", "soap"):  # An endpoint is called exactly as it is written.
        _base_url(_url(url))
        return url
    if kind not in _SCHEMES:
        return _base_url(_url(url))
    scheme, _, rest = url.partition("://")
    if scheme not in _SCHEMES[kind] or not rest:
        raise ValueError(
            f"write a URL that starts with {' or '.join(f'{each}://' for each in _SCHEMES[kind])}"
        )
    if scheme == "sqlite":
        if not rest.startswith("/"):
            raise ValueError("write sqlite:///relative/file.db or sqlite:////absolute/file.db")
        return f"sqlite:///{folder / rest[1:]}"
    try:
        _ = urlsplit(url).port
    except ValueError:  # The library's message would quote what may be a password.
        raise ValueError("the host or port cannot be read; percent-encode / ? # @ in a password") from None
    return url


def secrets_in_url(url: str) -> list[str]:
    """Returns the URL's password, as written and decoded, and the whole URL. Without a password, nothing."""
    password = urlsplit(url).password
    return list({url, password, unquote(password)}) if password else []


def _secret(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A secret made from a file usually ends in a newline.
    if not value.strip() or not value.strip().isprintable():
        raise ValueError("a secret must be one line, and not empty")
    return value.strip()


def _those_that_are_set(given: Any) -> Any:
    """Reads one key as a list, and leaves out an entry such as `${OLD_KEY:-}` whose variable is not set."""
    return [each for each in (given if isinstance(given, list) else [given]) if each is not None]


def _joined(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = " ".join(value)
    return " ".join(value.split()) if isinstance(value, str) else value


def _pattern(value: str) -> str:
    if not value or value.count("*") > 2:
        raise ValueError("write a name with at most two * in it, such as gpt-* or *.read_*")
    _reject_lookalikes(value)
    return value


def matches_any(patterns: list[str], name: str | None) -> bool:
    """Returns whether a pattern matches the name. As in the stock policy, only * is special."""
    return name is not None and any(
        fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", each)) for each in patterns
    )


def one_or_more(value: Any) -> Any:
    """Reads a single text as a list with one entry."""
    return [value] if isinstance(value, str) else value


def _as_texts(value: Any) -> list[Any]:
    given = value if isinstance(value, list) else [value]
    return [str(each).lower() if isinstance(each, bool) else each for each in given]


def _path_pattern(value: str) -> str:
    if not re.fullmatch(r"/[^*\s?]*\*?", value):
        raise ValueError("write a path that starts with /, with * at the end for everything that starts so")
    return value


def matching(pattern: str, advice: str) -> AfterValidator:
    """Returns a validator that refuses, with this advice, any text that does not fit the pattern."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def scalar_schema(pattern: str, *other_types: str) -> dict[str, Any]:
    """Returns the JSON Schema, for editors, of a scalar that matches the pattern.

    Any scalar may be written as text, and text with a variable always passes, since its value is not known.
    """
    return {"type": [*other_types, "string"], "pattern": rf"^\s*(?:{pattern})\s*$|\$\{{"}


def _written_as(title: str, pattern: str, examples: list[str], *other_types: str) -> WithJsonSchema:
    return WithJsonSchema({"title": title, **scalar_schema(pattern, *other_types), "examples": [*examples]})


def _amount_pattern(units: Iterable[str], number: str = _NUMBER) -> str:
    """Returns a pattern for a number and a unit. It lists both cases, as JSON Schema has no flag."""
    words = ("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in units)
    return f"{number} ?(?:{'|'.join(words)})"


_PERIOD = _amount_pattern(_SECONDS)
_RATE = rf"[0-9]+ */ *{_amount_pattern(_SECONDS, f'(?:{_NUMBER})?')}"

Duration = Annotated[
    float, PlainValidator(_duration), _written_as("Duration", _PERIOD, ["500ms", "30s", "5m", "12h", "180d"])
]
Wait = Annotated[
    float, PlainValidator(_wait), _written_as("Duration", f"0+|{_PERIOD}", ["0s", "30s"], "integer")
]
"""A duration in seconds that, unlike `Duration`, may be zero."""
Size = Annotated[
    int, PlainValidator(_size), _written_as("Size", _amount_pattern(_BYTES), ["512KiB", "32MiB"], "number")
]
Share = Annotated[
    float, PlainValidator(_share), _written_as("Share", r"[0-9]*\.?[0-9]+ ?%?", ["80%"], "number")
]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
RateValue = Annotated[Rate, PlainValidator(_rate), _written_as("Rate", _RATE, ["60/min", "100/5m"])]
AddressValue = Annotated[
    Address,
    PlainValidator(parse_address),
    _written_as("Address", r"(?:\S+:)?[0-9]{1,5}", ["127.0.0.1:7070"], "integer"),
]
RequestLineValue = Annotated[
    RequestLine,
    PlainValidator(_request_line),
    _written_as("Method and path", r"[A-Za-z]+ +/[^\s?#]*", ["GET /orders/{id}"]),
]
Url = Annotated[str, AfterValidator(_url)]
Scopes = Annotated[
    str,
    matching(r"[ !#-\[\]-~]+", "write the names of scopes in ASCII, with spaces between them"),
    BeforeValidator(_joined, json_schema_input_type=str | list[str]),
]
"""Scopes with spaces between them, which may also be written as a list."""
BaseUrl = Annotated[Url, AfterValidator(_base_url)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Patterns = Annotated[list[Pattern], BeforeValidator(one_or_more)]
Texts = Annotated[list[str], BeforeValidator(_as_texts)]
Version = Annotated[str, matching(r"[A-Za-z0-9._-]{1,16}", "write a short version, such as 2 or 1.4")]
PathPattern = Annotated[str, AfterValidator(_path_pattern)]
Name = Annotated[str, matching(r"[\w.:/@-]{1,128}", "a name takes letters, digits and . _ - : / @")]
UpstreamName = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_-]*", "use ASCII letters, digits, _ and -")]
HeaderName = Annotated[str, matching(r"[A-Za-z0-9_-]+", "write a header's name, such as X-Api-Token")]
VariableName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "write a variable's name, without ${}")]
Kind = Annotated[
    str,
    matching(
        r"[a-z][a-z0-9_]{0,31}",
        "a kind's name is up to 32 lower-case ASCII letters, digits and _, such as employee_id",
    ),
]
"""The name of a kind of sensitive value, such as `phone`."""
Secrets = Annotated[list[Secret], BeforeValidator(_those_that_are_set)]
"""One secret, or a list of them, as during a rotation."""
