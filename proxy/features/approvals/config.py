"""The keys under `approvals` and `idempotency`, and a tool's `approvers`."""

from typing import Literal

from proxy.config.section import Section
from proxy.config.values import Duration, Secret, Url, Wait


class Approvers(Section):
    """The users who may approve a tool's calls, in place of an admin."""

    user: bool = False
    roles: list[str] = []


class Webhook(Section):
    """The URL to which new approvals are posted, and the secret that signs them."""

    url: Url
    secret: Secret


class Approvals(Section):
    """The keys under `approvals`."""

    wait: Wait = 30.0
    expires: Duration = 1800.0
    webhook: Webhook | None = None
    loopback: Literal["any", "own_agent"] = "any"


class Idempotency(Section):
    """The keys under `idempotency`."""

    retention: Duration = 86400.0
    duplicate_window: Wait = 60.0
