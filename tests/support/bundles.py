"""Compiles a test's rules once, for several sidecars."""

from tests.support.programs import program
from tests.support.sidecar import command


def bundle_of(rules, folder):
    """Returns the path of a bundle with these rules, which it builds in the folder."""
    program("opa")
    (folder / "own.rego").write_text(rules)
    built = command("policy", "build", ".", cwd=folder)
    assert built.returncode == 0, built.stderr
    return str(folder / "bundle.tar.gz")
