"""Stores, confirms, lists and revokes users' connections, and records each change."""

import asyncio
import hmac
import logging
import re
import secrets
import time
import unicodedata
from contextlib import suppress
from dataclasses import replace

from authlib.oauth2.rfc7009 import prepare_revoke_token_request

from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.connections.links import digest_of
from proxy.forwarding.user_credentials import credential_scope
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.keeper import TokenKeeper
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.oauth.user import CONNECTION, PENDING, Consent, ConsentRequired, Owner, binding_of
from proxy.upstream.auth.types.oauth_user import UserAuth

log = logging.getLogger(__name__)

_REVOKED_AT_ONCE = 32
_REVOKED_WITHIN = 8.0
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_CODE_GROUPS = 4
"""Sixteen of twenty letters are 69 bits, which cannot be guessed. No detector takes letters for a number."""


async def consent_of(flow: Flow, upstream: str) -> str | None:
    """Returns the id of the caller's connection, once it has a valid token, or None if it needs a consent."""
    try:
        return await credential_scope(flow, flow.plan.upstreams[upstream])
    except ConsentRequired:
        return None


def connection_ended(upstream: str) -> ProxyError:
    """Returns the refusal of a request that began under a connection which is gone."""
    error = ProxyError.denied("user", "CONNECTION_ENDED", f"The user's connection to '{upstream}' has ended.")
    error.suggestion = "Make a new call, which gets a link for the user."
    return error


class Connections:
    """The connections of a fleet. It also works for an upstream that the configuration no longer has."""

    def __init__(self, context: BuildContext) -> None:
        self._config, self._audit, self._http = context.config, context.audit, context.host.client
        self.keeper = TokenKeeper(context.storage)

    def auth_for(self, upstream: str, binding: str) -> UserAuth | None:
        """Returns the upstream's `auth`, unless a consent under this binding is outdated."""
        settings = self._config.upstreams.get(upstream)
        if settings and isinstance(settings.auth, UserAuth) and binding_of(settings) == binding:
            return settings.auth
        return None

    async def connect(self, token: Token, proof: str) -> None:
        """Makes the token its owner's connection. `proof` says how the browser's user was identified.

        The token that it replaces is not revoked at the server, which may end the new one with it.
        """
        consent = Consent.from_notes(token.notes)
        self.record("connected", consent.owner, {"id": consent.id, "proof": proof}, scope=_scope_of(token))
        await self.keeper.put(consent.owner.slot(), token)

    async def hold(self, token: Token) -> str:
        """Keeps the token aside in place of the owner's last one, and returns the code that connects it."""
        groups = ("".join(secrets.choice(_CODE_LETTERS) for _ in range(4)) for _ in range(_CODE_GROUPS))
        code, consent = "-".join(groups), Consent.from_notes(token.notes)
        notes = {"consent": token.notes, "code": _digest_of_code(code)}
        keep_until = time.time() + self._config.connections.link_lifetime
        self.record("pending", consent.owner, {"id": consent.id})
        await self.keeper.put(consent.owner.slot(PENDING), replace(token, notes=notes, keep_until=keep_until))
        return code

    async def confirm(self, owner: Owner, code: str) -> Token:
        """Connects the owner's held token, if this is its code, and returns it."""
        slot, given = owner.slot(PENDING), _digest_of_code(code)
        for read in (
            self.keeper.get,
            self.keeper.delete,
        ):  # A wrong code leaves it, and a right one takes it.
            held = await read(slot)
            if held is None or not hmac.compare_digest(held.notes["code"], given):
                message = f"This code is wrong, has expired, or is not for this user and '{owner.upstream}'."
                error = ProxyError.denied("user", "WRONG_CODE", message)
                error.suggestion = "Ask the user to check the code, or to connect again with a new link."
                raise error
        assert held is not None
        token = replace(held, notes=held.notes["consent"], keep_until=None)
        await self.connect(token, "code")
        return token

    async def id_of(self, owner: Owner) -> str | None:
        """Returns the id of the owner's connection, if it is active, without asking any server."""
        token = await self.keeper.get(owner.slot())
        return token.notes["id"] if token and self.described(token)["state"] == "active" else None

    async def is_pending(self, owner: Owner) -> bool:
        return await self.keeper.get(owner.slot(PENDING)) is not None

    async def all(self) -> list[Token]:
        """Returns every connection, oldest first."""
        found = [token for _, token in await self.keeper.all_of(CONNECTION)]
        return sorted(found, key=lambda each: each.notes["created_at"])

    async def all_pending(self) -> list[JsonObject]:
        """Returns the notes of every consent that waits for its code."""
        return [token.notes["consent"] for _, token in await self.keeper.all_of(PENDING)]

    async def revoke_all(self, owners: list[Owner], **by: str) -> list[JsonObject]:
        """Ends these owners' connections, and returns the descriptions of those that there were.

        All are gone from the store before any authorization server is asked, since one may be down.
        """
        self._require_audit()
        ended: list[Token] = []
        for owner in owners:
            held = await self.keeper.delete(owner.slot(PENDING))
            pending = held and replace(held, notes=held.notes["consent"])
            for token in filter(None, (await self.keeper.delete(owner.slot()), pending)):
                self.record("revoked", owner, {"id": token.notes["id"]}, **by)
                ended.append(token)
        taken: set[str] = set()
        places = asyncio.Semaphore(_REVOKED_AT_ONCE)

        async def tell_server(token: Token) -> None:
            async with places:
                if await self._revoke_at_server(token):
                    taken.add(token.notes["id"])

        with suppress(TimeoutError):
            async with asyncio.timeout(_REVOKED_WITHIN):
                await asyncio.gather(*map(tell_server, ended))
        return [
            self.described(each) | {"state": "revoked", "revoked_at_server": each.notes["id"] in taken}
            for each in ended
        ]

    async def _revoke_at_server(self, token: Token) -> bool:
        """Returns whether the server took the revocation (RFC 7009). A refresh token ends its grant."""
        consent = Consent.from_notes(token.notes)
        auth = self.auth_for(consent.owner.upstream, consent.binding)
        if not (consent.revocation_url and (consent.client or auth)):
            return False
        named = (token.refresh, "refresh_token") if token.refresh else (token.access, "access_token")
        try:
            form, _ = prepare_revoke_token_request(*named)
            response = await consent.endpoint(self._http, auth).post(consent.revocation_url, form)
            if response.status < 300:
                return True
            why = f"answered {response.status}"
        except OAuthError as error:
            why = str(error)
        log.warning("The authorization server of '%s' %s to a revocation.", consent.owner.upstream, why)
        return False

    def described(self, token: Token) -> JsonObject:
        """Returns what a list shows of a connection, which is none of its secrets."""
        consent = Consent.from_notes(token.notes)
        is_over = token.refresh is None and not token.is_valid(time.time())
        is_current = self.auth_for(consent.owner.upstream, consent.binding) is not None
        return {
            "id": consent.id,
            **consent.owner._asdict(),
            "state": "outdated" if not is_current else "expired" if is_over else "active",
            "scope": _scope_of(token),
            "created_at": timestamp(consent.created_at),
            "refreshed_at": timestamp(token.obtained_at),
        }

    def record(self, step: str, owner: Owner, trusted: JsonObject, **untrusted: str | None) -> None:
        """Writes a `connection` record. It raises AUDIT_UNAVAILABLE if the log cannot take it."""
        name = self._audit.recorded_name
        self._audit.write_event(
            {"event": "connection", "step": step, "upstream": owner.upstream, "agent": owner.agent} | trusted,
            {"user": name(owner.user), "tenant": name(owner.tenant), **untrusted},
        )
        if step != "revoked":
            self._require_audit()

    def _require_audit(self) -> None:
        if not self._audit.log.healthy:
            raise ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so nothing is changed.")


def _scope_of(token: Token) -> str | None:
    scope: str | None = token.scope or token.notes["scope"]
    return scope


def _digest_of_code(code: str) -> str:
    """Returns the digest of a code, however a person has typed it, in full-width letters too."""
    return digest_of(re.sub("[^A-Z]", "", unicodedata.normalize("NFKC", code[:200]).upper()))
