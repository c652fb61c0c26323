"""Says whose a proposal or a flag is, although a product need not name its user in every request."""

from itertools import product

from adapters.mcp.messages import TRACEPARENT
from proxy.call import Call, Taint
from proxy.stages.caller import caller_digest
from proxy.stages.data import trails
from proxy.storage.hash_store import HashFields

Scope = tuple[str | bool | None, str | bool | None]
"""A tenant and a user. Each is a name, None if the proposal had none, or `_ANY_NAME`."""

UNNAMED: Scope = (None, None)
_ANY_NAME = True
_BY, _BY_BODY, _BODY_USER, _RAISED_FOR = "by:", "by_body:", "body_user:", "caller:"
_DIGITS_COMPARED = 8


def scopes_written(call: Call) -> list[Scope]:
    """Returns the scopes in which this model call's proposals are stored.

    A name that only the body gave counts as none too, since the door may get another name in its header.
    """
    user, is_from_body = call.user, _is_named_by_body(call)
    tenants = _written(user.tenant, is_certain=not is_from_body or user.tenant == call.stated.tenant)
    return list(product(tenants, _written(user.id, is_certain=not is_from_body)))


def _written(name: str | None, *, is_certain: bool) -> list[str | bool | None]:
    return [None] if name is None else [name, _ANY_NAME if is_certain else None]


def scopes_read(call: Call) -> list[Scope]:
    """Returns the scopes of all the proposals that may be this caller's: no name contradicts its own."""
    return list(product((call.user.tenant or _ANY_NAME, None), (call.user.id or _ANY_NAME, None)))


def own_scope(call: Call) -> Scope:
    return call.user.tenant, call.user.id


def link_fields(call: Call, scope: Scope, tool: str = "") -> HashFields:
    """Returns the fields by which an execution that reads this scope as its own finds the model's call."""
    by = f"{call.id} {call.traceparent if TRACEPARENT.fullmatch(call.traceparent) else ''}"
    if scope == own_scope(call):
        return {f"{_BY}{_caller(call)}{tool}": by}
    if not _is_named_by_body(call) or scope != (call.user.tenant, None):
        return {}
    # A field for each user would grow without bound. Fields for the digits of their digests cannot,
    # and still show whether there was more than one.
    digits = enumerate(_caller(call)[:_DIGITS_COMPARED])
    return {f"{_BY_BODY}{tool}": by} | {f"{_BODY_USER}{place}{digit}": "" for place, digit in digits}


def session_link_fields(call: Call, tool: str) -> HashFields:
    """Returns `link_fields` for the caller that a door will see, which has only the headers."""
    if not _is_named_by_body(call):
        return link_fields(call, own_scope(call), tool)
    return link_fields(call, (call.stated.tenant, None), tool)


def link_in(call: Call, trail: HashFields, tool: str = "") -> str | None:
    """Returns the request id and the traceparent of this caller's proposal in its own scope or session.

    A door cannot see a user whom the model's request named in its body. It takes that user for its
    own caller only while there is no second one.
    """
    if own := trail.get(f"{_BY}{_caller(call)}{tool}"):
        return own
    is_one_user = sum(field.startswith(_BODY_USER) for field in trail) == _DIGITS_COMPARED
    return trail.get(f"{_BY_BODY}{tool}") if is_one_user else None


def flag_fields(call: Call, flags: frozenset[str]) -> HashFields:
    """Returns the fields which say that these flags were raised for this caller."""
    whose = f"{_caller(call)} {trails.digest(call.user.tenant)} {'named' if call.user.id else 'nobody'}"
    return dict.fromkeys((_RAISED_FOR + flag for flag in flags), whose)


def take_taint(call: Call, *, close: list[HashFields], distant: list[HashFields], is_linked: bool) -> None:
    """Adds the taint of these trails to the call, without the sources that may be another caller's.

    A `close` trail is of the same session or of the identical call. Within one tenant, its source is
    told if it names no user, or if the call names none and `is_linked` to it.
    """
    caller, tenant, withheld = _caller(call), trails.digest(call.user.tenant), []
    may_be_unnamed_user = is_linked and not call.user.id
    for position, trail in enumerate([*close, *distant]):
        taint, own = trails.taint_in(trail), []
        for source in taint.sources:
            match trail.get(_RAISED_FOR + source.flag, "").split():
                case [whose, _, _] if whose == caller:
                    own.append(source)
                case [_, its_tenant, who] if (
                    position < len(close)
                    and its_tenant == tenant
                    and (who == "nobody" or may_be_unnamed_user)
                ):
                    own.append(source)
                case []:  # A session that was stored without its flags' owners.
                    own.append(source)
                case _:
                    withheld.append(source)
        call.taint |= taint._replace(sources=tuple(own))
    for source in withheld:
        if all(each.flag != source.flag for each in call.taint.sources):
            call.taint |= Taint.raised_by(source.withheld())
            call.withheld_sources += (source,)


def _caller(call: Call) -> str:
    return caller_digest(call)[:32]


def _is_named_by_body(call: Call) -> bool:
    return bool(call.user.id) and not call.user.verified and not call.stated.user
