"""The keys by which a limit, a budget or a total selects its calls."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from proxy.config.section import Section
from proxy.config.values import Patterns, one_or_more

Dimension = Literal["agent", "tenant", "user", "session", "model", "tool", "upstream"]
Dimensions = Annotated[list[Dimension], BeforeValidator(one_or_more)]


class Callers(Section):
    """The patterns by which a budget's `only` or `unless` selects callers."""

    agent: Patterns = []
    tenant: Patterns = []
    user: Patterns = []


class Calls(Callers):
    """The patterns by which the `only` or `unless` of a limit or a total selects calls."""

    session: Patterns = []
    model: Patterns = []
    tool: Patterns = []
    upstream: Patterns = []
    access: Literal["read", "write"] | None = None
