"""Reads the operator's Rego as text, for the checks that ask whether any rule mentions a name."""

import re

from proxy.config.sections.policy import Policy


def text_of(settings: Policy) -> str | None:
    """Returns the rules and their data without comments and tests, or None if they cannot be read here."""
    from proxy.policy import compiler
    from proxy.policy.decision import PolicyError

    if settings.bundle or settings.opa:
        return None
    try:
        files = compiler.user_files(settings)
    except (PolicyError, OSError):
        return None
    return re.sub(r"(?m)^\s*#.*", "", b"\n".join(files.values()).decode(errors="replace"))
