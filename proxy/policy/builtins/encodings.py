"""Rego's built-ins for hashes and for encodings of text."""

import base64
import binascii
import hashlib
import hmac
import re
from functools import partial
from typing import Any
from urllib.parse import quote_plus, unquote_to_bytes

from proxy.policy.builtins import Builtins
from proxy.policy.builtins.values import as_bytes, as_string, items_of, parse, string

_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_BASE64URL = re.compile(r"[\w-]*={0,2}", re.ASCII)


def _hash(algorithm: str, text: Any) -> str:
    return hashlib.new(algorithm, as_bytes(text), usedforsecurity=False).hexdigest()


def _hmac(algorithm: str, text: Any, key: Any) -> str:
    return hmac.digest(as_bytes(key), as_bytes(text), algorithm).hex()


def percent_decoded(text: str) -> str:
    if _BAD_ESCAPE.search(text):
        raise ValueError("a % is not followed by two hexadecimal digits")
    return as_string(unquote_to_bytes(as_bytes(text)))


def _query_encoded(text: Any) -> str:
    return quote_plus(as_bytes(text))


def _query_decoded(text: Any) -> str:
    return percent_decoded(string(text).replace("+", " "))


def _encode_object(members: dict[Any, Any]) -> str:
    return "&".join(
        f"{_query_encoded(name)}={_query_encoded(each)}"
        for name, given in sorted(members.items(), key=lambda pair: as_bytes(pair[0]))
        for each in ([given] if isinstance(given, str) else items_of(given))
    )


def _decode_object(query: Any) -> dict[str, list[str]]:
    if ";" in string(query):
        raise ValueError("a semicolon does not separate parameters")
    found: dict[str, list[str]] = {}
    for name, _, value in (each.partition("=") for each in query.split("&") if each):
        found.setdefault(_query_decoded(name), []).append(_query_decoded(value))
    return found


def _decode_jwt(token: Any) -> list[Any]:
    """Returns a token's header, its claims and its signature in hexadecimal. It verifies nothing."""
    first, second, signature = map(_base64url_decoded, string(token).split("."))
    if not isinstance(header := parse(as_string(first)), dict) or "enc" in header:
        raise ValueError("not the header of a signed token")
    if header.get("cty") == "JWT":
        return _decode_jwt(as_string(second).strip('"'))
    if not isinstance(claims := parse(as_string(second)), dict):
        raise ValueError("the claims are no object")
    return [header, claims, signature.hex()]


def _base64url_decoded(text: str) -> bytes:
    if not _BASE64URL.fullmatch(text):
        raise ValueError("not base64url")
    return base64.urlsafe_b64decode(text + "==")


BUILTINS: Builtins = {
    **{f"crypto.{each}": partial(_hash, each) for each in ("md5", "sha1", "sha256")},
    **{f"crypto.hmac.{each}": partial(_hmac, each) for each in ("md5", "sha1", "sha256", "sha512")},
    "crypto.hmac.equal": lambda first, second: hmac.compare_digest(as_bytes(first), as_bytes(second)),
    "base64url.encode_no_pad": lambda text: base64.urlsafe_b64encode(as_bytes(text)).decode().rstrip("="),
    "hex.decode": lambda text: as_string(binascii.unhexlify(string(text))),
    "hex.encode": lambda text: as_bytes(text).hex(),
    "io.jwt.decode": _decode_jwt,
    "urlquery.decode": _query_decoded,
    "urlquery.decode_object": _decode_object,
    "urlquery.encode": _query_encoded,
    "urlquery.encode_object": _encode_object,
}
