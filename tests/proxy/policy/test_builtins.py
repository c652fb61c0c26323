"""The time functions that the host gives to the embedded engine, beside OPA's own."""

import json
import subprocess

from proxy.policy.builtins import HOST_BUILTINS
from tests.support.programs import program

TIMES = [
    *(f"2026-12-25T10:00:00{rest}" for rest in ("Z", ".123456789+08:00", ",5Z", ".1234567891Z", "+08", "")),
    *("2026-12-25 10:00:00Z", "20261225T100000Z", "2026-12-25T10:00Z", "2026-W52-5T10:00:00Z"),
    *("9999-12-31T00:00:00Z", "1600-01-01T00:00:00Z", "1969-12-31T23:59:59.5Z", "2026-12-25T1:00:00Z"),
    *("2026-02-30T10:00:00Z", "2026-12-25t10:00:00z", "2026-12-25T10:00:00Z\n", 7),
]
MOMENTS = [0, -1, 10**18, 1e18, 10**19, 1.5, True, "0", [], [0], [0, ""], [0, None], [0, "Asia/Shanghai"]]
CASES = [("time.parse_rfc3339_ns", each) for each in TIMES]
CASES += [(f"time.{name}", each) for name in ("date", "clock", "weekday") for each in MOMENTS]


def ours(name, given):
    try:
        return [HOST_BUILTINS[name](given)]
    except (TypeError, ValueError):
        return []


def test_each_gives_what_opa_gives_and_fails_where_opa_has_no_value():
    calls = ", ".join(f"[x | x := {name}(input[{number}])]" for number, (name, _) in enumerate(CASES))
    done = subprocess.run(
        [program("opa"), "eval", "--stdin-input", "--format", "raw", f"[{calls}]"],
        input=json.dumps([given for _, given in CASES]).encode(),
        capture_output=True,
        check=True,
    )
    assert [(case, ours(*case)) for case in CASES] == list(zip(CASES, json.loads(done.stdout), strict=True))
