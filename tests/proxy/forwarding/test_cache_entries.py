"""The cache of callers and models is bounded in entries, so each entry must be small."""

from functools import cache
from types import SimpleNamespace

import pytest

from proxy.core.caller import Caller
from proxy.core.state import State
from proxy.forwarding.models.routing import memo_for
from proxy.http.target import Target
from proxy.identity.caller import ClientContext, User


@pytest.mark.parametrize(
    ("context", "is_kept"),
    [
        (ClientContext(session="s" * 64, labels=["billing", "eu"]), True),
        (ClientContext(labels=[f"{number:0256}" for number in range(64)]), False),
        (ClientContext(session="s" * 256, task="t" * 256), False),
    ],
)
def test_a_request_with_long_names_or_labels_leaves_no_entry(context, is_kept):
    flow = SimpleNamespace(
        caller=Caller("support", User(), context),
        route=SimpleNamespace(target=Target("/chat/completions")),
        inbound=SimpleNamespace(method="POST"),
        plan=SimpleNamespace(memo_of=cache(lambda key: State())),
    )
    summary = SimpleNamespace(models=["small"], stream=False)
    request = SimpleNamespace(summary=summary, mount=SimpleNamespace(name="openai"), format="chat")
    assert (memo_for(flow, request) is memo_for(flow, request)) is is_kept
