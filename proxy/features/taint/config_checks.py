"""Warns of an `untrusted` tool where nobody can approve the writes that follow its result."""

from collections.abc import Iterator

from proxy.config import approvers
from proxy.config.document import Problem
from proxy.config.schema import Config


def warnings(config: Config) -> Iterator[Problem]:
    untrusted = next((name for name, tool in config.tools.items() if tool.untrusted), None)
    if untrusted and not approvers.may_have_admin(config):
        why = "a write after its result is refused, since nobody can approve until `admin.token` is set"
        yield Problem(("tools", untrusted, "untrusted"), why)
