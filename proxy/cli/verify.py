"""`sidegate audit verify`."""

import json
from argparse import Namespace
from dataclasses import asdict

from proxy.audit import verify as verifier
from proxy.cli.log_folder import log_folder


def verify(arguments: Namespace) -> int:
    with log_folder(arguments) as folder:
        report = verifier.verify(folder)
    if arguments.json:
        print(json.dumps({"ok": not report.problems, **asdict(report)}))
    else:
        state = "The log is NOT intact" if report.problems else "The log is intact"
        chains = f"{report.chains} chain{'s' * (report.chains != 1)}"
        print(*report.problems, f"{state}: {report.records} records in {chains}.", sep="\n")
    return 1 if report.problems else 0
