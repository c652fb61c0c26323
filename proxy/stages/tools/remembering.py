"""The way from a call of a `memory.*` tool to the memory. It is imported with the first."""

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.call import Call, ToolUse
from proxy.config.memory import NOT_SHARED
from proxy.memory import operations, spaces
from proxy.refusals import Refusal
from proxy.state.memories import Space
from proxy.tools import arguments


def space_of(call: Call, use: ToolUse) -> Space:
    """Before a person may be asked, and again when it runs, since a grant may be gone by then."""
    assert use.tool.validator is not None
    try:
        if faults := use.tool.validator.faults(use.arguments):  # Observe mode would let these pass.
            raise Malformed(faults[0])
        operations.check(use.arguments)
    except Malformed as error:
        raise arguments.invalid(use.tool, error) from None
    try:
        return spaces.space_of(
            call.runtime.config.memory, call.agent, call.user, call.stated.session, use.arguments
        )
    except Refusal as refusal:
        if refusal.reasons[0]["code"] == NOT_SHARED:
            use.flags = [*use.flags, "memory_not_shared"]
        raise


async def run(call: Call, use: ToolUse, sent: JsonObject) -> object:
    """`sent` differs from the call's arguments where values in them are masked."""
    space, runtime = space_of(call, use), call.runtime
    # A mask in the key would make two keys one.
    given = sent | {"key": use.arguments.get("key")}
    data = await operations.run(runtime.stores.memories, runtime.config.memory, use.tool.name, space, given)
    call.is_sent = True
    return data


def require_still_own(call: Call, use: ToolUse, session: str | None) -> None:
    """For a caller who asks about a held call from this session, and would get its result."""
    if use.arguments.get("kind") == "session" and session != call.stated.session:
        raise Refusal.denied(
            "context", "SESSION_REQUIRED", "Send the X-Sidegate-Session of the call that was held."
        )
    space_of(call, use)
