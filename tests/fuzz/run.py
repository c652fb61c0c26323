"""`make fuzz`: each target under atheris in turn, in a process of its own."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

WORK = Path(__file__).parents[2] / ".tools/fuzz"
"""The inputs that reached new code stay here, so each run goes on from the last."""
WATCHED = {"framing": "adapters", "json": "adapters", "paths": "proxy", "redaction": "proxy"}
"""The package whose branches guide a target. Watching makes code many times slower."""
FOR_STREAMS = {"include": ["adapters"], "exclude": ["adapters.framing.sse", "adapters.json_text"]}
MAX_INPUT_BYTES = 600
SECONDS_FOR_ONE_INPUT = 10


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(**({"include": [WATCHED[name]]} if name in WATCHED else FOR_STREAMS)):
        from tests.fuzz.targets import TARGETS

    (corpus := WORK / name).mkdir(exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "max_len": MAX_INPUT_BYTES,
        "timeout": SECONDS_FOR_ONE_INPUT,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([name, *flags, str(corpus)], lambda data: TARGETS[name].check(data))
    atheris.Fuzz()


def passes(name, seconds):
    log = WORK / f"{name}.log"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "tests.fuzz.run", name, f"--seconds={seconds}", "--here"]
        status = subprocess.call(command, stdout=output, stderr=output)
    said = log.read_text(errors="replace")
    count = re.search(r"number_of_executed_units: (\d+)", said)
    result = f"FAILED, see {log}" if status else "nothing found"
    print(f"{name:10} {int(count[1]) if count else 0:>10,} inputs  {result}", flush=True)
    if found := re.search(r"Test unit written to (.*)", said):
        print(f"  keep it as a test in tests/fuzz/test_findings.py: {Path(found[1]).read_bytes()!r}")
    return not status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--here", action="store_true", help="one target in this process, with its output")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    if arguments.here:
        return fuzz(arguments.targets[0], arguments.seconds)
    from tests.fuzz.targets import TARGETS  # Not earlier: atheris instruments a module as it is imported.

    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(sorted(unknown))}; there are {', '.join(TARGETS)}")
    results = [passes(name, arguments.seconds) for name in arguments.targets or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
