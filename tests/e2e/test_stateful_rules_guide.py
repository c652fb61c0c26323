"""docs/guides/stateful-rules.md, block by block, on free ports."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import yaml

from tests.support.programs import ROOT, SIDEGATE, eventually, program
from tests.support.sidecar import command, merged
from tests.support.upstream import TIMEOUT

BLOCKS = re.findall(
    r"(?s)```(\w+)(?: title=(\S+))?\n(.*?)```", (ROOT / "docs/guides/stateful-rules.md").read_text()
)


def save(file, text):
    """Writes a block to its file. A configuration that exists already gains the block's keys."""
    if file.exists():
        text = yaml.safe_dump(merged(yaml.safe_load(file.read_text()), yaml.safe_load(text)))
    file.write_text(text)


def check_of_a_misspelt_total(folder):
    rule = (file := folder / "my-policies/refunds.rego").read_text()
    file.write_text(rule.replace("totals.refunded", "totals.refund"))
    done = command("check", "--config", "candidate.yaml", cwd=folder)
    file.write_text(rule)
    assert done.returncode == 1
    return done.stderr


def test_each_step_prints_what_the_page_says(tmp_path, start):
    program("opa")
    environment = os.environ | {"PATH": f"{Path(SIDEGATE).parent}{os.pathsep}{os.environ['PATH']}"}
    ours, printed = {}, ""

    def shell(script):
        for theirs, own in ours.items():
            script = script.replace(theirs, own)
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 4 * TIMEOUT}
        done = subprocess.run(["sh", "-ec", script], capture_output=True, **options)
        assert (done.returncode, done.stderr) == (1 if "policy replay" in script else 0, ""), done.stdout
        return done.stdout

    for language, file, text in BLOCKS:
        if file:
            save(tmp_path / file, text)
        elif language == "text":
            if "did you mean" in text:
                printed = check_of_a_misspelt_total(tmp_path)
            assert [line for line in text.splitlines() if line not in printed] == [], printed
        elif text == "sidegate serve\n":
            sidecar = start(None)
            ours["127.0.0.1:7070"] = sidecar.address
            ours["sidegate approvals"] = f"sidegate approvals --url http://{sidecar.admin_address}"
        elif text == "cp candidate.yaml sidegate.yaml\n":
            sidecar.reload(partial(shell, text))
        else:
            printed = shell(text)
            if held := re.search(r'"approval_id":"(.*?)"', printed):
                ours[" ID"] = f" {held[1]}"
            if shown := re.search(r"(?m)^request_id +(\S+)", printed):
                ours["REQUEST_ID"] = shown[1]

    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        refunds = [(f"A{number}", 499) for number in range(1, 7)]
        eventually(lambda: shop.execute("SELECT * FROM refunds").fetchall() == refunds)
