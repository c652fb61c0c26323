"""An access token as Sidegate keeps it, and how it is read from a token endpoint's response."""

import math
import re
from dataclasses import asdict, dataclass, field
from typing import Self

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.identity.bearer import unverified_claims

RENEW_BEFORE = 60.0
"""The seconds before its expiry at which a token is renewed. A shorter-lived one is at half its life."""
_TRAVEL_TIME = 10.0
"""The seconds before its expiry from which a token is not sent, since it might expire on its way."""
_FOR_GOOD = 3650 * 86400.0
_MAX_LENGTH = 32 * 1024
_FITS_A_HEADER = re.compile(r"[!-~]+")


@dataclass(frozen=True, slots=True, repr=False)
class Token:
    """An access token with what is needed to renew it. The names of the fields are the stored JSON's keys."""

    access: str
    obtained_at: float
    expires_at: float | None = None
    """The time at which the access token expires, or None if its issuer did not say."""
    refresh: str | None = None
    scope: str | None = None
    """The scope that was granted, if the issuer said."""
    keep_until: float | None = None
    """The time at which the store drops the token. Without one, it stays until it is deleted."""
    notes: JsonObject = field(default_factory=dict)
    """Whatever else the token's source must remember. It is encrypted with the rest."""
    replaced: str | None = None
    """The access token before this one, which may still be valid, and which an upstream may still quote."""

    @classmethod
    def from_response(cls, response: JsonObject, now: float) -> Self:
        """Returns the token in a successful response to a request sent at `now`. It raises Malformed."""
        access, refresh, scope = (response.get(key) for key in ("access_token", "refresh_token", "scope"))
        if not (isinstance(access, str) and len(access) <= _MAX_LENGTH and _FITS_A_HEADER.fullmatch(access)):
            raise Malformed("it has no `access_token` that fits in a header")
        # Slack names the kind of account here. DPoP needs a proof, and N_A is no access token (RFC 8693).
        if str(response.get("token_type")).lower() in ("dpop", "n_a", "mac", "pop"):
            raise Malformed("its `token_type` is not Bearer")
        # Entra's first version and AD FS send numbers as strings, and Salesforce sends no lifetime.
        lifetime = _positive(response.get("expires_in"))
        expiry = now + lifetime if lifetime else _positive(unverified_claims(access).get("exp"))
        return cls(
            access,
            now,
            expiry if expiry and expiry > now else None,
            refresh if isinstance(refresh, str) and 0 < len(refresh) <= _MAX_LENGTH else None,
            scope if isinstance(scope, str) else None,
        )

    def is_valid(self, now: float) -> bool:
        """Returns whether the access token may still be sent."""
        return self._has_more_than(_TRAVEL_TIME, 0.25, now)

    def is_due(self, now: float) -> bool:
        """Returns whether it is time to renew the access token, which may serve meanwhile."""
        return not self._has_more_than(RENEW_BEFORE, 0.5, now)

    def _has_more_than(self, seconds: float, share: float, now: float) -> bool:
        if self.expires_at is None:
            return True
        return self.expires_at - now > min(seconds, (self.expires_at - self.obtained_at) * share)

    def lifetime_in_store(self, now: float) -> float:
        return _FOR_GOOD if self.keep_until is None else min(max(self.keep_until - now, 0.001), _FOR_GOOD)

    def secrets(self) -> list[str]:
        """Returns the tokens that an upstream may have been sent, and so may repeat."""
        return [self.access, self.replaced] if self.replaced else [self.access]

    def packed(self) -> bytes:
        return json_text.dump(asdict(self))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(**json_text.parse_object(packed))


def _positive(value: object) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
