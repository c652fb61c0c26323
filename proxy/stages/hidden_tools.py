"""Reports the tools that policy hid from a call, since one that silently vanishes is hard to debug."""

import logging
from urllib.parse import quote

from multidict import CIMultiDict

from proxy.call import Call, Judged
from proxy.policy.decision import Decision
from proxy.policy.inputs import MAX_TOOLS, Action

log = logging.getLogger(__name__)

HEADER = "X-Sidegate-Hidden-Tools"
MAX_HEADER_LENGTH = 2048
"""Many proxies allow 4 KiB for all the headers of a response."""
_ROOM_FOR_THE_COUNT = len(", +9999 more")
_MAX_LOGGED = 1000
_NOT_THE_AGENTS = ("TOOL_NOT_GRANTED", "TOOL_DENIED")


def report_hidden(call: Call, action: Action, decision: Decision) -> None:
    """Logs the first time, and notes a tool that a list leaves out although its agent has it.

    The names of other agents' tools are not this caller's to know.
    """
    is_agents = not any(each["code"] in _NOT_THE_AGENTS for each in decision.reasons)
    if call.model is None and is_agents and len(call.hidden) < MAX_TOOLS:
        call.hidden = {**call.hidden, action.name: Judged(action, decision)}
    reported, key = call.runtime.reported_hidden, (call.agent, action.name)
    if key not in reported and len(reported) < _MAX_LOGGED:
        reported.add(key)
        line = f"The tool '{action.name}' is hidden from agent '{call.agent}': {decision.explanation()}"
        log.warning("%s", " ".join(call.runtime.scrubber.text(line).split()))


def add_header(call: Call, headers: CIMultiDict[str]) -> None:
    if call.hidden:
        headers[HEADER] = header_value(list(call.hidden))


def header_value(names: list[str]) -> str:
    """Returns the names, percent-encoded. Those that do not fit are counted, as in "a, b, +3 more"."""
    shown: list[str] = []
    room = MAX_HEADER_LENGTH - _ROOM_FOR_THE_COUNT
    for name in names:
        encoded = quote(name, "/:@", errors="replace")
        if (room := room - len(encoded) - len(", ")) < 0:
            shown.append(f"+{len(names) - len(shown)} more")
            break
        shown.append(encoded)
    return ", ".join(shown)
