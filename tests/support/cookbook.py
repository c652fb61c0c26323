"""Adopts the cookbook's recipes, with the commands of their guides."""

import re
import subprocess

from tests.support.programs import ROOT, program

CODING_GUIDE = (ROOT / "docs/guides/coding-agents.md").read_text()
MANUAL = (ROOT / "docs/guides/cookbook.md").read_text()
STATELESS_RECIPES, STATEFUL_RECIPES = (
    re.findall(r"(?m)^\| \[`(\w+)`\]", table) for table in re.findall(r"(?s)\| Recipe \|.*?\n\n", MANUAL)
)


def adopt(folder, recipes):
    """Makes `my-policies` in the folder, and returns the folder."""
    program("opa")
    (folder / "policies").symlink_to(ROOT / "policies")
    script = re.findall(r"```sh\n(.*?)sidegate policy test", MANUAL, re.DOTALL)[0]
    for recipe in recipes:
        subprocess.run(["sh", "-ec", script.replace("amount_threshold", recipe)], cwd=folder, check=True)
    return folder


def adopt_coding_rules(folder, edits):
    """Makes `my-policies` in the folder. `edits` maps a text in the recipe's settings to its replacement."""
    program("opa")
    (folder / "policies").symlink_to(ROOT / "policies")
    script = re.findall(r"```sh\n(.*?)sidegate policy test", CODING_GUIDE, re.DOTALL)[0]
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    settings = folder / "my-policies/coding_agents/settings.rego"
    for old, new in edits.items():
        settings.write_text(settings.read_text().replace(old, new))
