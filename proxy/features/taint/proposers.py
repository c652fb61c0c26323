"""Attributes a proposal or a flag to a caller, although not every request names its user."""

from functools import partial
from itertools import product

from adapters.mcp import messages
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.taint import DataLabel, FlagSource, Taint
from proxy.features.taint.stored import TaintState, taint_in
from proxy.storage.hash_store import HashFields

ProposerScope = tuple[str | bool | None, str | bool | None]
"""A tenant and a user. Each is a name, None if the proposal had none, or `_ANY_NAME`."""
UNNAMED: ProposerScope = (None, None)
_ANY_NAME = True
_BY, _BY_BODY, _BODY_USER, _RAISED_FOR = "by:", "by_body:", "body_user:", "caller:"
_LABEL = "label:"
_DIGITS_COMPARED = 8
_CLEAN = Taint()


def scopes_written(caller: Caller) -> list[ProposerScope]:
    """Returns the scopes in which this caller's proposals are stored.

    A name that only the body gave counts as none too, since the tool call may give another in its header.
    """
    user, is_from_body = caller.user, _is_named_by_body(caller)
    tenants = _written(user.tenant, is_certain=not is_from_body or user.tenant == caller.context.tenant)
    return list(product(tenants, _written(user.id, is_certain=not is_from_body)))


def _written(name: str | None, *, is_certain: bool) -> list[str | bool | None]:
    return [None] if name is None else [name, _ANY_NAME if is_certain else None]


def scopes_read(caller: Caller) -> list[ProposerScope]:
    """Returns the scopes of all the proposals that may be this caller's: no name contradicts its own."""
    return list(product((caller.user.tenant or _ANY_NAME, None), (caller.user.id or _ANY_NAME, None)))


def own_scope(caller: Caller) -> ProposerScope:
    return caller.user.tenant, caller.user.id


def link_fields(flow: Flow, scope: ProposerScope, tool: str = "") -> HashFields:
    """Returns the fields by which a tool call that reads this scope as its own finds the model request."""
    caller, traceparent = flow.caller, flow.facts.traceparent
    by = f"{flow.id} {traceparent if messages.TRACEPARENT.fullmatch(traceparent) else ''}"
    if scope == own_scope(caller):
        return {f"{_BY}{_short(caller)}{tool}": by}
    if not _is_named_by_body(caller) or scope != (caller.user.tenant, None):
        return {}
    # A field for each user would grow without bound. Fields for the digits of their digests cannot,
    # and still show whether there was more than one.
    digits = enumerate(_short(caller)[:_DIGITS_COMPARED])
    return {f"{_BY_BODY}{tool}": by} | {f"{_BODY_USER}{place}{digit}": "" for place, digit in digits}


def session_link_fields(flow: Flow, tool: str) -> HashFields:
    """Returns `link_fields` for the caller that a tool's endpoint will see, which has only the headers."""
    caller = flow.caller
    return link_fields(
        flow, (caller.context.tenant, None) if _is_named_by_body(caller) else own_scope(caller), tool
    )


def link_in(caller: Caller, fields: HashFields, tool: str = "") -> str | None:
    """Returns the request id and the traceparent of this caller's proposal in its own scope or session.

    A tool's endpoint cannot see a user whom the model request named in its body. It takes that user for its
    own caller only while there is no second one.
    """
    if own := fields.get(f"{_BY}{_short(caller)}{tool}"):
        return own
    is_one_user = sum(name.startswith(_BODY_USER) for name in fields) == _DIGITS_COMPARED
    return fields.get(f"{_BY_BODY}{tool}") if is_one_user else None


def owner_fields(caller: Caller, taint: Taint, known: Taint = _CLEAN) -> HashFields:
    """Returns the fields which say that these flags and labels are this caller's, apart from `known` ones."""
    labels = (_LABEL + each for each in taint.label_names if each not in known.label_names)
    whose = f"{_short(caller)} {short_digest(caller.user.tenant)} {'named' if caller.user.id else 'nobody'}"
    return dict.fromkeys((_RAISED_FOR + each for each in (*taint.flags - known.flags, *labels)), whose)


def take_taint(flow: Flow, *, close: list[HashFields], distant: list[HashFields], is_linked: bool) -> None:
    """Adds the taint in these hashes to the request, without the sources that may be another caller's.

    A `close` hash is of the same session or of the identical call. Within one tenant, its source is
    shown if it names no user, or if the request names none and `is_linked` to it.
    """
    if not (any(close) or any(distant)):
        return
    facts, withheld, withheld_labels = flow.facts, list[FlagSource](), list[DataLabel]()
    for position, fields in enumerate([*close, *distant]):
        is_own = partial(_is_own, flow.caller, fields, is_close=position < len(close), is_linked=is_linked)
        taint = taint_in(fields)
        sources = tuple(each for each in taint.sources if is_own(each.flag))
        labels = tuple(each for each in taint.labels if is_own(_LABEL + each.name))
        withheld += [each for each in taint.sources if each not in sources]
        withheld_labels += [each.withheld() for each in taint.labels if each not in labels]
        facts.taint |= taint._replace(sources=sources, labels=labels)
    facts.taint |= Taint.labelled(withheld_labels)
    for source in withheld:
        if all(each.flag != source.flag for each in facts.taint.sources):
            facts.taint |= Taint.raised_by(source.withheld())
            flow.state[TaintState].withheld_sources += (source,)


def take_labels(flow: Flow, of_session: HashFields) -> None:
    """Adds only the labels of the request's session to it."""
    labels = {name: each for name, each in of_session.items() if name.startswith((_LABEL, _RAISED_FOR))}
    take_taint(flow, close=[labels], distant=[], is_linked=True)


def _is_own(caller: Caller, fields: HashFields, name: str, *, is_close: bool, is_linked: bool) -> bool:
    """Returns whether the caller may be shown the source of the flag or label of this name."""
    match fields.get(_RAISED_FOR + name, "").split():
        case [whose, _, _] if whose == _short(caller):
            return True
        case [_, tenant, who] if is_close and tenant == short_digest(caller.user.tenant):
            return who == "nobody" or (is_linked and not caller.user.id)
        case owner:  # A session may have been stored without its flags' owners.
            return not owner


def _short(caller: Caller) -> str:
    return caller.root_digest[:32]


def _is_named_by_body(caller: Caller) -> bool:
    return bool(caller.user.id) and not caller.user.verified and not caller.context.user
