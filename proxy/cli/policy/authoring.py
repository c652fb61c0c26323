"""`sidegate policy test` runs the user's Rego tests, and `sidegate policy build` writes a bundle."""

import asyncio
import json
import os
import shutil
import textwrap
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import get_args

from proxy.cli.policy import sequence_server
from proxy.cli.policy.checking import check_rules
from proxy.cli_support.errors import CommandError
from proxy.cli_support.paths import as_typed
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.schema import Config
from proxy.config.sections.policy import Policy
from proxy.policy import bundles, compiler, engines, rego_tests
from proxy.policy.compiler import Files
from proxy.policy.decision import PolicyError


def test(arguments: Namespace) -> int:
    _require_opa()
    folder = _folder(arguments)
    # Tests of the stock policy alone are tests too.
    if compiler.packages_of(rules := _files_in(folder)):
        check_rules(arguments, folder, rules)
    results = asyncio.run(_run_tests(arguments, folder, rules))
    counts = {name: sum(each.outcome == name for each in results) for name in get_args(rego_tests.Outcome)}
    if arguments.json:
        print(json.dumps(counts | {"tests": list(map(asdict, results))}, indent=2))
    elif results:
        for each in results:
            _print_unless_quiet(each)
        print(", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count) + ".")
    if not counts["passed"] and not counts["failed"]:
        raise CommandError(f"{folder}: no test ran; write rules named test_... in a file named ..._test.rego")
    return 1 if counts["failed"] else 0


async def _run_tests(arguments: Namespace, folder: Path, rules: Files) -> list[rego_tests.Result]:
    async with sequence_server.serving(partial(_config_under_test, arguments, folder, rules)) as url:
        return await asyncio.to_thread(rego_tests.run, folder, _files_in(folder, with_tests=True), url)


def _config_under_test(arguments: Namespace, folder: Path, rules: Files) -> Config:
    """Returns the configuration with the folder's rules, or with its own if the folder has only tests."""
    source = source_of(arguments)
    if source.file is None:
        raise CommandError(f"there is no {loader.DEFAULT_FILE} here; name the configuration with --config")
    config = loader.load_for_review(source).config
    if "sidegate" not in compiler.packages_of(rules):
        return config
    policy = config.policy.model_copy(update={"dir": folder, "bundle": None, "opa": None})
    return config.model_copy(update={"policy": policy})


def _print_unless_quiet(result: rego_tests.Result) -> None:
    if result.outcome != "passed" or result.output:
        print(f"{result.file}:{result.line}: {result.name} {result.outcome}")
        for text in filter(None, [result.message, result.output.rstrip()]):
            print(textwrap.indent(text, "  "))


def build(arguments: Namespace) -> int:
    files: Files = {}
    _require_opa()
    if not arguments.stock_only:
        folder = _folder(arguments)
        check_rules(arguments, folder, files := _files_in(folder))
    if arguments.target == "server":
        bundle, use = (
            bundles.for_a_server(files),
            f"Serve it: opa run --server --bundle {arguments.output}",
        )
    else:
        bundle, use = bundles.for_the_embedded_engine(files), "Name it in `policy.bundle`."
        _check_it_loads(bundle, arguments.output)
    _write_at_once(arguments.output, bundle)
    print(f"Wrote {arguments.output}: the stock policy and {len(files)} of your files. {use}")
    return 0


def _check_it_loads(bundle: bytes, path: Path) -> None:
    try:
        asyncio.run(engines.create(Policy(bundle=path), {"bundle": bundle}).close())
    except PolicyError as error:
        raise CommandError(f"{error}. `--target server` builds a bundle for one") from None


def _write_at_once(path: Path, content: bytes) -> None:
    """Replaces the file atomically, because a running sidecar may be watching it."""
    if path.exists() and not path.is_file():
        raise CommandError(f"cannot write {path}: it is not a file")
    real = path.resolve()
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(real)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def _require_opa() -> None:
    if shutil.which("opa") is None:
        raise CommandError("this command needs `opa` on PATH")


def _folder(arguments: Namespace) -> Path:
    if arguments.folder:
        return Path(arguments.folder)
    source = source_of(arguments)
    folder = loader.load_for_review(source).config.policy.dir if source.file else None
    if folder is None:
        lack = (
            f"{source.file} has no `policy.dir`" if source.file else f"there is no {loader.DEFAULT_FILE} here"
        )
        raise CommandError(f"{lack}; name the folder that holds your rules")
    return as_typed(folder)


def _files_in(folder: Path, *, with_tests: bool = False) -> Files:
    try:
        return compiler.files_in(folder, with_tests=with_tests)
    except OSError as error:
        raise CommandError(
            f"{error.filename}: {error.strerror}; name the folder that holds your rules"
        ) from None
