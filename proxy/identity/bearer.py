"""Reads a caller's bearer token without verifying it, to tell whom it is meant for."""

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple

from adapters import json_text
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.config.sections.identity import KEY_PREFIX


class Bearer(NamedTuple):
    """The token in a request's Authorization header."""

    token: str
    claims: JsonObject
    """What the token says, if it is a JWT. Anybody can have written this, so it grants nothing."""

    def __repr__(self) -> str:
        return "Bearer(...)"

    def is_for(self, *audiences: str) -> bool:
        """Returns whether the token names one of the audiences. A URL's final slash makes no difference."""
        named = {each.rstrip("/") for each in audiences_in(self.claims) if isinstance(each, str)}
        return any(each.rstrip("/") in named for each in audiences)


def bearers_in(api_keys: Sequence[tuple[str, str]]) -> list[Bearer]:
    """Returns the bearer tokens in these headers, apart from Sidegate's keys."""
    credentials = (value.split() for name, value in api_keys if name.lower() == "authorization")
    tokens = [each[1] for each in credentials if len(each) == 2 and each[0].lower() == "bearer"]
    return [Bearer(each, unverified_claims(each)) for each in tokens if not each.startswith(KEY_PREFIX)]


def unverified_claims(token: str) -> JsonObject:
    """Returns the claims of a JWT as its verifier would read them, or none for any other token."""
    if token.count(".") != 2:
        return {}
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return json_text.parse_object(json_text.dump_plain(claims))
    except (ValueError, TypeError, RecursionError, Unreadable):
        return {}


def audiences_in(claims: JsonObject) -> list[object]:
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]
