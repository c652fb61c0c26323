"""Takes the call's place at the breaker and its tokens from the buckets. `settle` gives back."""

import time
from collections.abc import Hashable

from proxy.call import Call


def reserve(call: Call) -> None:
    call.ticket = call.upstream.breaker.admit(time.monotonic())  # First: an open breaker spends no tokens.
    count(call)


def count(call: Call) -> None:
    """Also for a call that may be answered without an upstream."""
    now, user = time.monotonic(), call.user
    subject: dict[str, Hashable] = {
        "agent": call.agent,
        # Anonymous users share a bucket. Otherwise leaving out the header would lift the limit.
        "user": (user.trusted_tenant, user.id),
        "tenant": user.tenant,
        call.action.kind: call.action.name,
    }
    # A fallback is the same request, to another model.
    if not (call.model and call.model.choice.is_guess):
        call.runtime.limits.take(subject, now, only="model" if call.is_counted else None)
    call.is_counted = True
