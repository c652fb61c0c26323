"""The outcome of a request, and what it counts as for a breaker, for each way in which an attempt can end."""

import pytest

from proxy.core.outcome import Progress, health_of, outcome_of
from proxy.errors import ProxyError
from proxy.upstream.call_result import CallResult

SENT = {"was_attempted": True, "is_reached": True, "is_sent": True}
WRITE = {"is_tool": True, "has_effects": True, "is_repeatable": False}
IDEMPOTENT_WRITE = WRITE | {"is_repeatable": True}


def whole(status, **more):
    return SENT | {"status": status, "is_complete": True} | more


@pytest.mark.parametrize(
    ("observed", "code", "outcome"),
    [
        pytest.param(None, "DENIED", "refused", id="refused before any attempt"),
        pytest.param(None, None, "abandoned", id="left before any attempt"),
        pytest.param({}, "RATE_LIMITED", "refused", id="refused by a limit"),
        pytest.param(whole(200), None, "ok", id="a success"),
        pytest.param(whole(302), None, "ok", id="a redirect"),
        pytest.param(whole(500), None, "failed", id="an upstream's error"),
        pytest.param({"was_attempted": True}, "UPSTREAM_FAILED", "failed", id="no connection"),
        pytest.param(SENT, None, "abandoned", id="left during a read"),
        pytest.param(SENT | {"is_committed": True}, "UPSTREAM_FAILED", "truncated", id="a stream broke"),
        pytest.param(SENT | {"content": "success"}, None, "ok", id="left at the last event"),
        pytest.param(whole(200, content="failure"), None, "failed", id="an error inside a 200"),
        pytest.param(WRITE | {"was_attempted": True}, "UPSTREAM_FAILED", "failed", id="a write never sent"),
        pytest.param(WRITE | SENT, None, "unknown", id="left during a write"),
        pytest.param(WRITE | SENT, "OUTCOME_UNKNOWN", "unknown", id="a write without a response"),
        pytest.param(WRITE | whole(400), None, "failed", id="a write that was declined"),
        pytest.param(WRITE | whole(504), None, "unknown", id="a write lost by a gateway"),
        pytest.param(WRITE | whole(200), "DENIED", "unknown", id="a write whose result is withheld"),
        pytest.param(WRITE | whole(200, content="failure"), "TOOL_FAILED", "failed", id="a tool said no"),
        pytest.param(
            WRITE | {"content": "invalid"}, "UPSTREAM_FAILED", "unknown", id="a stored invalid result"
        ),
        pytest.param({"is_tool": True, "content": "failure"}, "TOOL_FAILED", "failed", id="a stored failure"),
        pytest.param(WRITE | whole(202, is_rpc=True, content="missing"), None, "unknown", id="no MCP reply"),
        pytest.param(
            WRITE | SENT | {"is_rpc": True, "status": 200}, None, "unknown", id="left an MCP stream"
        ),
        pytest.param(
            IDEMPOTENT_WRITE | SENT, "UPSTREAM_TIMEOUT", "unknown", id="an idempotent write timed out"
        ),
        pytest.param(
            IDEMPOTENT_WRITE | whole(400, follows_unknown=True), None, "unknown", id="a failed retry"
        ),
        pytest.param(
            IDEMPOTENT_WRITE | whole(200, follows_unknown=True), None, "ok", id="a retry that worked"
        ),
    ],
)
def test_the_outcome(observed, code, outcome):
    progress = None if observed is None else Progress(**observed)
    assert outcome_of(progress, code and ProxyError(code, "")) == outcome


@pytest.mark.parametrize(
    ("observed", "result"),
    [
        (whole(200), CallResult.SUCCESS),
        (whole(429), CallResult.NEUTRAL),
        (whole(503), CallResult.FAILURE),
        (SENT | {"status": 200}, CallResult.NEUTRAL),
        (SENT | {"status": 200, "health": CallResult.FAILURE}, CallResult.FAILURE),
    ],
)
def test_only_the_upstreams_own_faults_count_against_it(observed, result):
    assert health_of(Progress(**observed)) is result
