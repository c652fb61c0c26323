"""What the source imports is declared, so that another package's change of dependencies cannot break it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT
from tests.support.sidecar import CHAT, base_configuration, prompt

OWN = ("sidegate", "proxy", "adapters", "policies")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [
    Requirement(line)
    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in lines
]
STANDARD = sys.stdlib_module_names | {"compression", "_typeshed"}
"""The first of these two comes with Python 3.14, and the second with type checkers."""


def imported_packages():
    for file in (file for folder in OWN for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_declared():
    providers, declared = packages_distributions(), {canonicalize_name(each.name) for each in DECLARED}
    third_party = set(imported_packages()) - STANDARD - set(OWN)
    assert "aiohttp" in third_party
    undeclared = [
        name
        for name in sorted(third_party)
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    ]
    assert undeclared == []


def test_the_tested_versions_are_in_the_declared_ranges():
    wanted = [each for each in DECLARED if not each.marker or each.marker.evaluate()]
    assert [str(each) for each in wanted if distribution(each.name).version not in each.specifier] == []


def test_a_sidecar_without_redis_does_not_import_its_client(start, upstream, tmp_path):
    (tmp_path / "redis.py").write_text("raise SystemExit('redis was imported')")
    sidecar = start(base_configuration(upstream.url), env={"PYTHONPATH": str(tmp_path)})
    assert sidecar.post(CHAT, prompt()).status == 200


def test_only_one_module_imports_the_undocumented_parts_of_aiohttp():
    files = (file for folder in OWN for file in (ROOT / folder).rglob("*.py"))
    undocumented = re.compile(r"^\s*(?:from|import) aiohttp\.(?!(?:web|abc)\b)", re.MULTILINE)
    assert [file.name for file in files if undocumented.search(file.read_text())] == ["aiohttp_internals.py"]
