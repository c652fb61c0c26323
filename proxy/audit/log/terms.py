"""The search terms of a record. The index and the search both use these, so they cannot disagree."""

from collections.abc import Iterator
from typing import Any

from adapters.json_text import JsonObject

OUTCOMES = ("ok", "refused", "failed", "truncated", "abandoned", "unknown", "held", "observed")
CALL_EVENTS = ("call", "sending")
PENDING = "APPROVAL_PENDING"
INVALID = "INVALID_ARGUMENTS"

_PLAIN = ("event", "user", "agent", "tenant", "session", "outcome", "code")
_LINKS = (
    *("request_id", "follows", "origin", "proposed_by", "call", "delegated_by"),
    *("approval_id", "runaway_approval_id", "resume_id", "resumes"),
)

Term = tuple[str, str]
"""A field and its value. What `of` returns is stored: a change to it needs a new `index.VERSION`."""
CALLS: set[Term] = {("event", each) for each in CALL_EVENTS}
_SPELLED_OTHERWISE = {("outcome", "held"): (PENDING,), ("outcome", "unknown"): ("unknown", "sending")}


def ids_in(record: JsonObject) -> set[str]:
    """Returns the record's own ids, and those of the calls and approvals that it refers to."""
    ids = [*map(record.get, _LINKS), *_listed(record.get("approvals"))]
    if "delegated" in record:  # The request of a run leads to the steps that the run has handed on.
        ids.append(record.get("made_for"))
    return {each for each in ids if each and type(each) is str}


def of(record: JsonObject) -> set[Term]:
    """Returns every term by which the record can be found."""
    found: list[tuple[str, Any]] = [(field, record[field]) for field in _PLAIN if field in record]
    found += [("id", each) for each in ids_in(record)]
    if (kind := record.get("kind")) in ("tool", "model"):
        found.append((kind, record.get("name")))
    if record["event"] == "sending":
        found.append(("outcome", "unknown"))
    if type(route := record.get("route")) is dict:
        found.append(("model", route.get("requested")))
    proposals, observed = objects(record.get("proposals")), objects(record.get("observed"))
    found += [("tool", action_of(each).get("name")) for each in proposals]
    found += [
        ("code", code)
        for each in (record, record.get("policy"), *proposals, *observed)
        for code in codes_of(each)
    ]
    if ("code", PENDING) in found:
        found.append(("outcome", "held"))
    if any(map(would_be_stopped, observed)):
        found.append(("outcome", "observed"))
    return {each for each in found if type(each[1]) is str}


def strings_of(term: Term) -> tuple[str, ...]:
    """Returns strings of which one is in the JSON of every record that has this term."""
    return _SPELLED_OTHERWISE.get(term, term[1:])


def codes_of(verdict: Any) -> Iterator[str]:
    """Yields the code of each entry in the `reasons` of a record, a decision or a proposal."""
    if type(verdict) is dict and (reasons := verdict.get("reasons")):
        yield from (str(each.get("code")) for each in objects(reasons))


def first_reason(refused: JsonObject) -> JsonObject:
    """Returns the code and message under which a refusal is counted.

    `DENIED` says too little, so the first rule's own code replaces it.
    """
    own = {"code": refused.get("code"), "message": refused.get("message")}
    reasons = (refused.get("policy") or {}).get("reasons") or refused.get("reasons")
    return own | reasons[0] if reasons and own["code"] == "DENIED" else own


def would_be_stopped(observed: JsonObject) -> bool:
    """Returns whether an entry of a record's `observed` would have been refused or removed."""
    return observed.get("would") in ("refuse", "remove")


def action_of(proposal: JsonObject) -> JsonObject:
    return action if type(action := proposal.get("action")) is dict else {}


def objects(value: Any) -> list[JsonObject]:
    """Returns the objects in a list, and nothing for any other value.

    A record that was tampered with may hold anything, and must not break the search for the others.
    """
    return [each for each in value if type(each) is dict] if type(value) is list else []


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else []
