"""Validates the body of a request to the runner, and applies it to a run."""

from typing import Any

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.json_text import JsonObject
from adapters.schemas import json_schema
from proxy.apps.runner import prompts
from proxy.apps.runner.config import Run as Settings
from proxy.apps.runner.record import Run, Stop
from proxy.config.values import one_or_more
from proxy.core.caller import Caller
from proxy.errors import ProxyError
from proxy.identity.caller import User
from proxy.identity.delegation import delegators_of
from proxy.tools.snapshot import fingerprint

_WHO = {"product_code", "tenant_id", "user_id", "session_id"}
_MEMBERS = {
    "start": _WHO | {"message", "stream", "constraints", "expected_output"},
    "resume": _WHO | {"message", "stream", "confirm", "step"},
    "cancel": _WHO,
    "read": _WHO,
}
_MAX_REPLY_LENGTH = 8000


def check(user: User, verb: str, body: JsonObject) -> None:
    """Raises Malformed if the body has an unknown member, a wrong type, or another user's id."""
    if unknown := sorted(body.keys() - _MEMBERS[verb]):
        known = ", ".join(sorted(_MEMBERS[verb]))
        raise Malformed(f"{json_text.quote(unknown[0])} is not known; the members here are {known}")
    for name, kind, description in (
        ("message", str, "text"),
        ("stream", bool, "true or false"),
        ("confirm", bool, "true or false"),
        ("step", int, "a step's number"),
    ):
        if body.get(name) is not None and type(body[name]) is not kind:
            raise Malformed(f"`{name}` must be {description}")
    for name, own in (("user_id", user.id), ("tenant_id", user.tenant)):
        if body.get(name) not in (None, "") and str(body[name]).strip() != own:
            raise Malformed(f"`{name}` is not that of the user, as a token or `users` gives it")


def new_run(caller: Caller, settings: Settings, turn_id: str, body: JsonObject) -> Run:
    message, constraints = body.get("message") or "", one_or_more(body.get("constraints") or [])
    if not message.strip():
        raise Malformed("`message` is required")
    if not isinstance(constraints, list) or not all(isinstance(each, str) for each in constraints):
        raise Malformed("`constraints` must be a list of sentences")
    expected = _expected(body.get("expected_output"))
    stated = {name: getattr(caller.context, name) for name in ("session", "task", "intent", "labels")}
    request_hash = fingerprint(message, constraints, expected, caller.root_session)
    flow = [step.model_dump(exclude_defaults=True) for step in settings.flow]
    run = Run(
        turn_id,
        request_hash,
        message,
        constraints,
        expected,
        stated | {"tenant": caller.user.tenant},
        settings.planning,
        flow,
        key_id=caller.context.issued_key.id if caller.context.issued_key else None,
        is_delegated=len(caller.agents) > 1,
        delegators=list(delegators_of(caller.agents)),
    )
    try:
        prompts.room_beside(prompts.pinned(settings, run), [], settings.prompt_tokens)
    except Stop:
        raise TooLarge(
            f"the message and the constraints do not fit in {settings.prompt_tokens} tokens (prompt_tokens)"
        ) from None
    return run


def _expected(given: Any) -> str | JsonObject | None:
    if not given or isinstance(given, str):
        return given or None
    if not isinstance(given, dict) or given.get("type") != "object":
        raise Malformed('`expected_output` must be a description, or a JSON Schema with "type": "object"')
    try:
        json_schema.Validator(given)
    except json_schema.BadSchema as error:
        raise Malformed(f"`expected_output` is {error}") from None
    return given


def take_reply(run: Run, body: JsonObject) -> None:
    """Gives the user's reply, if the body has one, to the first step that waits for it."""
    message, yes = body.get("message"), body.get("confirm")
    if message is None and yes is None:
        return
    step = next((each for each in run.steps if each.status == "pending" and each.kind != "tool"), None)
    if step is None or body.get("step") not in (None, step.number):
        raise ProxyError(
            "ALREADY_DECIDED", "The run does not wait for this reply. Resume it without one, or read it."
        )
    asks = (step.child or {}).get("asks")
    kind = asks["kind"] if asks else step.kind
    if kind == "confirm" and yes is None:
        raise Malformed("the run waits for `confirm`, true or false")
    if len(message or "") > _MAX_REPLY_LENGTH:
        raise TooLarge(f"a reply is at most {_MAX_REPLY_LENGTH} characters")
    if step.child and asks:
        step.status, step.child["reply"] = (
            "running",
            {"message": message, "confirm": yes, "step": asks["step"]},
        )
    else:
        step.succeed(yes if step.kind == "confirm" or message is None else message)
