"""Each fault: how it is caused and ended, and the sign by which the evidence shows that it occurred."""

import resource
import signal
import threading
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from tests.chaos.evidence import WRITES, Event
from tests.chaos.fleet import SURVIVORS, VICTIM
from tests.support.programs import eventually


class Scene(NamedTuple):
    fleet: object
    mock_servers: object
    evidence: object
    random: object


class Fault(NamedTuple):
    subject: str
    """Two faults of one subject never overlap."""
    cause: Callable
    has_shown: Callable


@contextmanager
def _misbehaving(how, scene):
    scene.mock_servers.fault = how
    yield
    scene.mock_servers.fault = None


@contextmanager
def _killed_sidecar(scene):
    """Kills a sidecar at the worst moment: its write has arrived, and has no response yet."""
    once = threading.Lock()

    def kill(arrival):
        if arrival.sidecar == VICTIM and arrival.action in WRITES and once.acquire(blocking=False):
            process = scene.fleet.sidecars.pop(VICTIM).process
            process.kill()
            if process.wait() == -signal.SIGKILL:
                scene.evidence.add(Event("killed", VICTIM))

    scene.mock_servers.before_responding = kill
    yield
    if not once.acquire(blocking=False):
        eventually(lambda: VICTIM not in scene.fleet.sidecars)
        scene.fleet.start_sidecar(VICTIM)


@contextmanager
def _reloaded(scene):
    fleet = scene.fleet
    fleet.edition += 1
    count = {"name": "sidegate_reloads_total", "result": "ok"}
    before = {number: fleet.sidecars[number].metric(**count) for number in SURVIVORS}
    for number, sidecar in list(fleet.sidecars.items()):
        sidecar.write_config(fleet.configuration(number))
    for number in SURVIVORS:
        eventually(lambda number=number: fleet.sidecars[number].metric(**count) > before[number])
        scene.evidence.add(Event("reloaded", number))
    yield


@contextmanager
def _full_disk(scene):
    """Simulates a full disk, with a limit that leaves room for part of a record."""
    sidecar = scene.fleet.sidecars[scene.random.choice(SURVIVORS)]
    size = max(sidecar.audit_dir.glob("*.jsonl")).stat().st_size
    usual = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (size + 100, usual[1]))
    yield
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, usual)


@contextmanager
def _frozen_redis(scene):
    scene.fleet.redis.freeze()
    yield
    scene.fleet.redis.thaw()


@contextmanager
def _restarted_redis(scene):
    scene.fleet.redis.kill()
    yield
    scene.fleet.redis.start()


@contextmanager
def _frozen_opa(scene):
    scene.fleet.opa.send_signal(signal.SIGSTOP)
    yield
    scene.fleet.opa.send_signal(signal.SIGCONT)


@contextmanager
def _restarted_opa(scene):
    scene.fleet.opa.kill()
    scene.fleet.opa.wait()
    yield
    scene.fleet.start_opa()


def _hit_a_model_and_a_write(how, seen):
    hit = {each.action for each in seen.arrivals if each.treatment == how}
    return "model" in hit and not hit.isdisjoint(WRITES)


def _refused_with(code, seen):
    return any(call.code == code for call in seen.calls)


def _happened_to(what, sidecars, seen):
    return {each.subject for each in seen.events if each.what == what} == set(sidecars)


def _of_upstreams(how):
    return Fault("upstreams", partial(_misbehaving, how), partial(_hit_a_model_and_a_write, how))


# Of two that overlap, the earlier begins first, since the later may stop the calls that it needs.
FAULTS = {
    "sidecar killed": Fault("sidecar", _killed_sidecar, partial(_happened_to, "killed", [VICTIM])),
    "upstreams hang": _of_upstreams("hang"),
    "upstreams reset": _of_upstreams("reset"),
    "upstreams send rubbish": _of_upstreams("rubbish"),
    "audit disk full": Fault("disk", _full_disk, partial(_refused_with, "AUDIT_UNAVAILABLE")),
    "Redis frozen": Fault("Redis", _frozen_redis, partial(_refused_with, "STATE_UNAVAILABLE")),
    "Redis restarted": Fault("Redis", _restarted_redis, partial(_refused_with, "STATE_UNAVAILABLE")),
    "configuration reloaded": Fault("file", _reloaded, partial(_happened_to, "reloaded", SURVIVORS)),
    "OPA frozen": Fault("OPA", _frozen_opa, partial(_refused_with, "POLICY_UNAVAILABLE")),
    "OPA restarted": Fault("OPA", _restarted_opa, partial(_refused_with, "POLICY_UNAVAILABLE")),
}


def schedule(random):
    """Yields every fault alone, and from then on pairs of faults."""
    names = list(FAULTS)
    yield from ((name,) for name in random.sample(names, len(names)))
    while True:
        for name in random.sample(names, len(names)):
            other = random.choice([each for each in names if FAULTS[each].subject != FAULTS[name].subject])
            yield tuple(sorted((name, other), key=names.index))
