"""A suspension outlives its process, its store and Redis's data, and reaches every sidecar."""

from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, Sidecar, base_configuration, merged, prompt
from tests.support.suspensions import lift, listed, suspend
from tests.support.upstream import Exchange


def configuration(url, **state):
    return base_configuration(url, admin={"token": "made-up-admin-token"}, state=state)


def code_for(sidecar, user):
    return sidecar.post(CHAT, prompt(), {"X-Sidegate-User": user}).code


def steps_of(name, sidecar):
    return sorted(each["step"] for each in sidecar.records(name) if each["event"] == "suspension")


def test_a_suspension_survives_a_kill_a_move_to_redis_its_outage_and_its_loss(start, upstream, tmp_path):
    killed = start(configuration(upstream.url))
    kept, lifted = (suspend(killed, user=each).json["id"] for each in ("ann", "bo"))
    killed.process.kill()
    killed.process.wait()
    with Redis() as redis:
        config, folder = configuration(upstream.url, redis=redis.url, timeout="20s"), tmp_path / "other"
        first = start(config)
        folder.mkdir()
        second = Sidecar(folder, config)
        try:
            assert [code_for(each, "ann") for each in (first, second)] == ["SUSPENDED"] * 2
            assert lift(second, lifted).status == 200
            eventually(lambda: code_for(first, "bo") is None)

            redis.kill()
            unshared = suspend(first, user="cy")
            assert (unshared.status, unshared.json["shared"], lift(first, kept).status) == (202, False, 503)
            second.finish()
            second = Sidecar(folder, merged(config, {"state": {"outage": {"suspensions": "refuse"}}}))
            assert [code_for(second, each) for each in ("ann", "bo")] == ["SUSPENDED", "STATE_UNAVAILABLE"]

            redis.start()  # It is empty now.
            eventually(lambda: code_for(second, "cy") == "SUSPENDED")
            assert code_for(second, "bo") is None
            assert listed(first) == listed(second) == [unshared.json["id"], kept]
        finally:
            second.finish()


def test_each_process_on_a_folder_ends_its_calls_and_one_records_the_expiry(start, upstream):
    first, second = (start(configuration(upstream.url)) for _ in range(2))
    brief = suspend(first, user="bo", expires_in="600ms").json["id"]
    upstream.responds(Exchange.hang)
    waiting = second.open("POST", CHAT, prompt())
    eventually(lambda: upstream.received)
    name = suspend(first, agent="support").json["id"]
    assert waiting.getresponse().headers["X-Sidegate-Error"] == "SUSPENDED"
    eventually(lambda: len(steps_of(brief, first)) > 1)
    assert listed(first) == listed(second) == [name]
    assert steps_of(brief, first) == ["expired", "set"]
