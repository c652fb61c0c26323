"""The keys under `approvals` and `idempotency`."""

from typing import Literal

from proxy.config.section import Section
from proxy.config.values import Duration, Secret, Url, Wait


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
