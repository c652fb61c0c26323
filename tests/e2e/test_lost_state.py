"""What an operator sees, and what a product's repeated write does, when a store has lost data."""

from tests.e2e.test_fleet import API, configuration, user_of
from tests.support import endpoints
from tests.support.endpoints import executions
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import FREE_PORTS, command

DONE = {"done": True}


def test_an_emptied_redis_is_reported_and_a_keyed_write_does_not_run_again(start, upstream):
    endpoints.serve(upstream, lambda _, respond: respond(DONE))
    with Redis() as server:
        sidecar, user = start(configuration(upstream.url, server.url)), user_of()
        keyed = user | {"Idempotency-Key": "order-77"}
        assert API.call(sidecar, "write", {"n": 1}, keyed).code is None
        assert (sidecar.metric("sidegate_state_lost"), sidecar.records("state_lost")) == (0, [])
        server.client.flushall()
        assert API.call(sidecar, "write", {"n": 1}, keyed).code == "OUTCOME_UNKNOWN"
        assert API.call(sidecar, "write", {"n": 2}, user | {"Idempotency-Key": "order-78"}).code is None
        assert executions(upstream) == [{"n": 1}, {"n": 2}]
        (record,) = eventually(lambda: sidecar.records("state_lost"))
        assert (record["event"], record["cause"]) == ("state_lost", "emptied")
        assert sidecar.metric("sidegate_state_losses_total", cause="emptied") == 1
        assert (sidecar.metric("sidegate_state_lost"), sidecar.admin("/readyz").status) == (1, 200)
        assert "came back empty" in sidecar.log
        sidecar.finish()


def test_an_emptied_file_fails_readiness_and_stops_the_next_start(start, upstream):
    endpoints.serve(upstream, lambda _, respond: respond(DONE))
    sidecar = start(configuration(upstream.url, None))
    assert API.call(sidecar, "write", {"n": 1}, user_of() | {"Idempotency-Key": "order-77"}).code is None
    sidecar.finish()
    sidecar = start(configuration(upstream.url, None))
    (sidecar.folder / ".sidegate/ledger.db").write_bytes(b"")
    eventually(lambda: sidecar.admin("/readyz").status == 503)
    assert sidecar.metric("sidegate_state_available") == 0
    sidecar.finish()
    refused = command("serve", *FREE_PORTS, cwd=sidecar.folder)
    assert (refused.returncode, "ledger.db is damaged: it is empty" in refused.stderr) == (1, True)
