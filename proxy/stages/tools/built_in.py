"""The tools that Sidegate serves itself. The code of each kind is imported with its first call."""

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.apps.knowledge.config import SEARCH
from proxy.call import Call, ToolUse
from proxy.errors import ProxyError
from proxy.tools import arguments


def check(call: Call, use: ToolUse) -> None:
    """Before a person may be asked. It is ownership and not policy, so it holds in observe mode too."""
    assert use.tool.validator is not None
    if call.is_observed and (faults := use.tool.validator.faults(use.arguments)):
        raise arguments.invalid(use.tool, faults[0])
    try:
        if use.tool.name == SEARCH:
            from proxy.stages.tools import searching

            searching.collections_of(call, use)
        else:
            from proxy.stages.tools import remembering

            remembering.space_of(call, use)
    except Malformed as error:
        raise arguments.invalid(use.tool, error) from None


async def run(call: Call, use: ToolUse, sent: JsonObject) -> object:
    """`sent` differs from the call's arguments where values in them are masked."""
    if use.tool.name == SEARCH:
        from proxy.stages.tools.searching import run as run_it
    else:
        from proxy.stages.tools.remembering import run as run_it
    data = await run_it(call, use, sent)
    call.is_sent = True
    return data


def require_still_own(call: Call, use: ToolUse, session: str | None) -> None:
    """For a caller who asks about a held call from this session, and would get its result."""
    if use.arguments.get("kind") == "session" and session != call.stated.session:
        raise ProxyError.denied(
            "context", "SESSION_REQUIRED", "Send the X-Sidegate-Session of the call that was held."
        )
    check(call, use)
