"""Keeps the session of a resumable upload under a ticket, which the caller gets in its upload URL.

An SDK sends its chunks without any key, so the ticket stands for the credentials of the session's start. The
session is encrypted with the ticket, of which only a digest is stored.
"""

import base64
import hashlib
import hmac
import secrets
import time
from typing import NamedTuple

from adapters import json_text
from adapters.formats.resources import resumable
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.route import TICKET_MARK
from proxy.storage.encryption import aead
from proxy.storage.resource_store import Resource

VALID_FOR = 86400.0
_BOX = "session"


class Session(NamedTuple):
    """All that the chunks of an upload need to know of its start."""

    path: str
    """The only path at which the ticket is valid, with its upstream's name."""
    until: float
    own_headers: dict[str, str]
    keys: list[list[str]]
    target: str
    """The target at the upstream to which chunks are sent."""
    start_target: str
    start_headers: dict[str, str]
    start_body: JsonObject
    filename: str
    media_type: str
    size: int | None


def new_ticket() -> str:
    return TICKET_MARK.removeprefix("=") + secrets.token_urlsafe(32)


def id_of(ticket: str) -> str:
    return f"upload:{hashlib.sha256(ticket.encode(errors='replace')).hexdigest()}"


def path_of(flow: Flow) -> str:
    """Returns the path of the request as its listener takes it."""
    return flow.inbound.raw_path.partition("?")[0]


def sealed(ticket: str, session: Session) -> JsonObject:
    """Returns the details of the record that holds the session."""
    box = aead.encrypt(_key(ticket), json_text.dump(list(session)))
    return {_BOX: base64.b64encode(box).decode()}


async def find(flow: Flow) -> tuple[Resource, Session] | None:
    """Returns the session whose ticket the request has, unless it has ended or is for another path."""
    ticket, mount = resumable.session_in(flow.route.target.query), flow.route.upstream
    record = (await flow.plan.resources.look_up([id_of(ticket)])).get(id_of(ticket))
    if record is None or mount is None:
        return None
    if (plain := aead.decrypt(_key(ticket), base64.b64decode(record.details[_BOX]))) is None:
        return None
    session = Session(*json_text.parse(plain))
    is_valid = session.path == f"/{mount.name}{flow.route.target.path}" and session.until > time.time()
    return (record, session) if is_valid else None


async def redeem_ticket(flow: Flow) -> None:
    """Gives a chunk the credentials of its session's start, where it has none of its own.

    They are checked like any others, so a key that has been revoked since ends the upload.
    """
    given, upstream = flow.route.headers, flow.route.upstream
    is_inspected = upstream and not upstream.settings.passes_through(flow.route.target.decoded_path)
    if is_inspected and flow.inbound.method in ("POST", "PUT") and (found := await find(flow)):
        session = found[1]
        if not given.ours:
            given.ours.update(session.own_headers)
        if not given.api_keys:
            given.api_keys.extend((name, value) for name, value in session.keys)


def _key(ticket: str) -> bytes:
    return hmac.digest(ticket.encode(errors="replace"), b"session", "sha256")
