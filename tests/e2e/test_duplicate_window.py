"""The duplicate window runs from the last write that was sent, whatever becomes of its repeats."""

import time
from contextlib import ExitStack

import pytest

from tests.support import endpoints, redis_servers
from tests.support.endpoints import ENDPOINTS, admin, decide, someone
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar

WINDOW = 0.7
MOUNT, API = ENDPOINTS["mount"], ENDPOINTS["tool API to HTTP"]


@pytest.fixture(scope="module", params=["embedded", "redis"])
def sidecars(request, shared_upstream, tmp_path_factory):
    """Yields one sidecar with an approver, and one without."""
    with ExitStack() as stack:
        url = stack.enter_context(redis_servers.Redis()).url if request.param == "redis" else None
        started = []
        for changes in ({}, {"admin": {}}):
            config = endpoints.tools_configuration(
                shared_upstream.url,
                {"search": {}},
                idempotency={"duplicate_window": f"{WINDOW}s"},
                state={"redis": url, "namespace": redis_servers.namespace(), "timeout": "20s"},
            )
            started.append(Sidecar(tmp_path_factory.mktemp("sidecar"), config | changes))
            stack.callback(started[-1].finish)
        yield started


def stopped_repeat(endpoint, sidecar):
    """Returns a caller and its stopped repeat. A slow machine may miss the window, and then tries again."""

    def attempt():
        user = {"X-Sidegate-User": someone()}
        _, repeat = (endpoint.call(sidecar, "search", {}, user) for _ in range(2))
        return repeat.code and (user, repeat)

    return eventually(attempt)


def state_of(sidecar, repeat):
    return admin(sidecar, "GET", f"/api/approvals/{repeat.data['approval_id']}").json["state"]


def test_refused_repeats_do_not_extend_it(sidecars, upstream):
    user, repeat = stopped_repeat(MOUNT, sidecars[1])
    assert repeat.reasons == ["NO_APPROVER"]
    eventually(lambda: MOUNT.call(sidecars[1], "search", {}, user).code is None)


def test_held_repeats_do_not_extend_it_and_their_approval_cannot_send_the_write_again(sidecars, upstream):
    sidecar = sidecars[0]
    user, repeat = stopped_repeat(API, sidecar)
    eventually(lambda: API.call(sidecar, "search", {}, user).code is None)
    assert (state_of(sidecar, repeat), decide(sidecar, repeat.data["approval_id"]).status) == ("expired", 409)


def test_a_decision_stands_past_the_window_until_its_caller_has_learnt_it(sidecars, upstream):
    sidecar = sidecars[0]
    (ann, approved), (bo, rejected) = (stopped_repeat(API, sidecar) for _ in range(2))
    decide(sidecar, approved.data["approval_id"])
    decide(sidecar, rejected.data["approval_id"], "reject")
    eventually(lambda: state_of(sidecar, approved) == "done")
    time.sleep(WINDOW)
    upstream.reset()
    assert API.call(sidecar, "search", {}, ann).response.headers["X-Sidegate-Replayed"] == "stored"
    assert (API.call(sidecar, "search", {}, bo).reasons, upstream.received) == (["APPROVAL_REJECTED"], [])
    eventually(lambda: API.call(sidecar, "search", {}, bo).code is None)
    eventually(lambda: "X-Sidegate-Replayed" not in API.call(sidecar, "search", {}, ann).response.headers)
    assert len(upstream.received) == 2


def test_an_anonymous_caller_may_write_again_after_its_approved_repeat(sidecars, upstream):
    sidecar = sidecars[0]

    def attempt():
        arguments = {"q": someone()}
        _, repeat = (API.call(sidecar, "search", arguments, {}) for _ in range(2))
        return repeat.code and (arguments, repeat)

    arguments, repeat = eventually(attempt)
    decide(sidecar, repeat.data["approval_id"])
    eventually(lambda: state_of(sidecar, repeat) == "done")
    upstream.reset()
    assert API.call(sidecar, "search", arguments, {}).code == "IDEMPOTENCY_CONFLICT"
    eventually(lambda: API.call(sidecar, "search", arguments, {}).code is None)
    assert len(upstream.received) == 1


def test_the_approval_of_a_resumed_repeat_cannot_send_the_write_again(sidecars, upstream):
    sidecar, corrected = sidecars[0], {"q": "corrected"}

    def attempt():
        user = {"X-Sidegate-User": someone()}
        upstream.sends(b"{}", 400)
        resume_id = API.call(sidecar, "search", {"q": "wrong"}, user).error["resume_id"]
        upstream.reset()
        API.call(sidecar, "search", corrected, user)
        resumed = sidecar.post(f"/resume/{resume_id}", {"arguments": corrected}, user)
        return resumed.code and (user, resumed.json["data"]["approval_id"])

    user, approval = eventually(attempt)
    time.sleep(WINDOW)
    assert API.call(sidecar, "search", corrected, user).code is None
    assert (decide(sidecar, approval).status, len(upstream.received)) == (409, 2)
