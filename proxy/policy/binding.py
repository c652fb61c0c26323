"""The denials that observe mode enforces too."""

from proxy.policy.inputs import Action

_OWNERSHIP_CODES = ("MEMORY_NOT_SHARED", "IDENTITY_REQUIRED", "SESSION_REQUIRED")


def binding_codes(action: Action) -> tuple[str, ...]:
    """Returns the codes of the denials that hold in observe mode, since a leak cannot be made good later."""
    details = action.details or {}
    if "memory" in details:
        return ("BARRED_CONTENT", *_OWNERSHIP_CODES)
    is_to_a_provider = action.kind != "tool" and details.get("upstream_kind") != "mcp"
    return ("BARRED_CONTENT", "BLOCKED_CONTENT") if is_to_a_provider else ("BARRED_CONTENT",)
