"""Mixed traffic from five products, while everything around the sidecars fails."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.chaos import checks
from tests.chaos.evidence import WRITES, Evidence, Period
from tests.chaos.faults import FAULTS, Scene, schedule
from tests.chaos.fleet import SURVIVORS, Fleet
from tests.chaos.mock_servers import MockServers
from tests.chaos.traffic import traffic
from tests.support.programs import clear_provider_variables

_TIMEOUT = 45.0
"""Only ends a run that has failed. It outlasts a dead sidecar's leases."""
_LONGEST_USUAL_PERIOD = 5.0
_FINDINGS_SHOWN = 5


def run(folder, seconds, seed, pause=0.4):
    """Returns a run's evidence.

    A period lasts until its effect is seen, so a slow machine makes a run longer, and not wrong.
    """
    evidence, chance = Evidence(), random.Random(seed)
    usual = min(seconds / 100, _LONGEST_USUAL_PERIOD)
    with MockServers(evidence, seed) as mock_servers, Fleet(folder, mock_servers.url, evidence) as fleet:
        fleet.start()
        scene, started = Scene(fleet, mock_servers, evidence, chance), time.monotonic()
        with traffic(fleet, evidence, seed, pause):
            is_well = _calm(scene, usual)
            for number, names in enumerate(schedule(chance)):
                elapsed = time.monotonic() - started
                if not is_well or (number >= len(FAULTS) and elapsed >= seconds):
                    break
                memory = " ".join(f"{each.megabytes:5.1f}" for each in evidence.samples[-len(SURVIVORS) :])
                print(f"{elapsed:5.0f} s  {memory} MB  {' and '.join(names)}")
                is_well = _trouble(scene, names, usual * chance.uniform(0.5, 1.5)) & _calm(scene, usual)
        fleet.stop_and_collect()
    return evidence


def _trouble(scene, names, seconds):
    began, has_shown = time.monotonic(), True
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(FAULTS[name].cause(scene))
            has_shown &= _wait_for(FAULTS[name].has_shown, scene.evidence, began)
        time.sleep(seconds)
    scene.evidence.periods.append(Period(names, began, time.monotonic()))
    return has_shown


def _calm(scene, seconds):
    began = time.monotonic()
    time.sleep(seconds)
    has_recovered = _wait_for(lambda seen: not checks.without_success(seen), scene.evidence, began)
    scene.evidence.periods.append(Period((), began, time.monotonic()))
    scene.fleet.sample()
    return has_recovered


def _wait_for(sign, evidence, since):
    deadline = time.monotonic() + _TIMEOUT
    while not (is_seen := sign(evidence.between(since))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_seen


def _figures(evidence):
    def listed(counts):
        return ", ".join(f"{name} {count:,}" for name, count in Counter(counts).most_common())

    calls, arrivals, periods = evidence.calls, evidence.arrivals, evidence.periods
    endings = (call.code or call.status or ("hung up" if call.has_left else "cut off") for call in calls)
    yield f"{len(calls):,} calls in {periods[-1].ended - periods[0].began:.0f} s: {listed(endings)}"
    yield f"{len(arrivals):,} arrivals: {listed(each.treatment for each in arrivals)}"
    yield f"Writes that ran: {sum(each.action in WRITES for each in arrivals):,}"
    yield f"Forbidden calls tried: {sum(call.mark in evidence.forbidden for call in calls):,}"
    yield f"Budgets: {len(set(evidence.payers.values())):,}"
    yield f"Audit records: {len(evidence.records):,}"
    yield f"Faults: {listed(name for period in periods for name in period.faults)}"
    for sidecar in SURVIVORS:
        for measure in ("megabytes", "descriptors"):
            if found := checks.levels(evidence, sidecar, measure):
                yield f"Sidecar {sidecar}: from {found[0]:.1f} to {found[1]:.1f} {measure}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.run", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="every fault occurs once, however few")
    parser.add_argument("--seed", type=int, default=1, help="of the faults' order and of the traffic")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    if sys.platform != "linux":
        parser.error("it needs Linux, for prlimit and /proc")
    clear_provider_variables()
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="sidegate-chaos-"))
    print(f"Seed {options.seed}. The logs are in {folder}, and stay there if a check fails.")
    evidence = run(folder, options.seconds, options.seed)
    print("", *_figures(evidence), "", sep="\n")
    findings = {check.__name__.replace("_", " "): list(check(evidence)) for check in checks.CHECKS}
    for name, found in findings.items():
        print(f"FAILED  {name} ({len(found)})" if found else f"ok      {name}")
        for each in found[:_FINDINGS_SHOWN]:
            print(f"          {each}")
    if any(findings.values()):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
