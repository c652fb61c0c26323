"""Adopts the cookbook's recipe for coding agents, with the commands of its guide."""

import re
import subprocess

from tests.support.programs import ROOT, program

CODING_GUIDE = (ROOT / "docs/guides/coding-agents.md").read_text()


def adopt_coding_rules(folder, edits):
    """Makes `my-policies` in the folder. `edits` maps a text in the recipe's settings to its replacement."""
    program("opa")
    (folder / "policies").symlink_to(ROOT / "policies")
    script = re.findall(r"```sh\n(.*?)sidegate policy test", CODING_GUIDE, re.DOTALL)[0]
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    settings = folder / "my-policies/coding_agents/settings.rego"
    for old, new in edits.items():
        settings.write_text(settings.read_text().replace(old, new))
