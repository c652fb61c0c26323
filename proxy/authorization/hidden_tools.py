"""Reports the tools that policy hid, since a tool that silently vanishes is hard to debug."""

import logging
from urllib.parse import quote

from multidict import CIMultiDict

from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow

log = logging.getLogger(__name__)

HEADER = "X-Sidegate-Hidden-Tools"
MAX_HEADER_LENGTH = 2048
"""The most characters in the header. Many proxies allow 4 KiB for all the headers of a response."""
_ROOM_FOR_THE_COUNT = len(", +9999 more")
_MAX_LOGGED = 1000


def log_hidden(flow: Flow, denial: Evaluation) -> None:
    """Logs the first time that a tool is hidden from an agent."""
    reported, agent, name = flow.plan.reported_hidden, flow.caller.agent, denial.action.name
    if (agent, name) not in reported and len(reported) < _MAX_LOGGED:
        reported.add((agent, name))
        why = denial.decision.explanation()
        if flow.facts.history:  # A message may quote a remembered secret.
            why = ", ".join(each["code"] for each in denial.decision.reasons)
        line = f"The tool '{name}' is hidden from agent '{agent}': {why}"
        log.warning("%s", " ".join(flow.plan.audit.scrubber.text(line).split()))


def add_header(flow: Flow, headers: CIMultiDict[str]) -> None:
    if flow.decisions.hidden:
        headers[HEADER] = header_value(list(flow.decisions.hidden))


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
