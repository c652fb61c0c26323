"""Builds `input.action.pin`, which says how a tool's definition on its MCP server stands to the pins."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.config.sections.pins import Pins
from proxy.policy.inputs import Action


def pin_of(accepted: Collection[str], listed: Collection[str] | None) -> JsonObject:
    """Returns the fact, given the digests that are accepted for a tool and those that its server lists.

    `listed` is None if the server's list is not known, and then only the tool's name counts.
    """
    if not accepted:
        state = "new"
    elif listed is not None and not listed:
        state = "removed"
    else:
        state = "pinned" if all(each in accepted for each in listed or ()) else "changed"
    return {"state": state} | ({} if listed is None else {"digests": sorted(listed)})


def with_pin(action: Action, pin: JsonObject) -> Action:
    return replace(action, details={**(action.details or {}), "pin": pin})


def replayed(pins: Pins, action: Action, recorded: JsonObject, reasons: Iterable[JsonObject]) -> Action:
    """Returns a tool's action as these pins would have it, given its recorded form and reasons.

    A call's record has the digests. An offer's has only the reason for which the tool was hidden.
    """
    tool = action.tool
    if not (tool and tool.remote_name) or (pinned := pins.of_server(tool.settings.upstream)) is None:
        return action
    pin = pin_of(pinned.get(tool.remote_name, ()), recorded.get("pin", {}).get("digests"))
    was_changed = any(each.get("code") == "TOOL_DEFINITION_CHANGED" for each in reasons)
    return with_pin(action, {"state": "changed"} if was_changed and pin == {"state": "pinned"} else pin)


def without_pin(action: Action) -> Action:
    return replace(
        action, details={key: each for key, each in (action.details or {}).items() if key != "pin"}
    )
