"""The command line. Each command imports its own code, so none pays for another's."""

import argparse
import gc
import importlib
import os
import sys

from proxy.cli import logs
from proxy.cli.flags import (
    approvals,
    audit,
    authoring,
    evaluation,
    integrity,
    kubernetes,
    memory,
    review,
    serving,
    tools,
    usage,
)
from proxy.cli.flags.shared import CONFIG, add, group
from proxy.errors import OperatorError

_SERVICES = ("serve.serve", "supervisor.supervise", "worker.work", "run.run", "collect.collect")


class CommandError(OperatorError):
    """About a command's own arguments, or what it found."""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"sidegate {version('sidegate')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sidegate",
        description="Authorizes, limits, masks and audits an AI product's model and tool calls.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    serving.add_to(commands)
    add(commands, "init", "init.init", "write a commented starter configuration", CONFIG)
    add(commands, "check", "check.check", "validate configuration, tools and policy", CONFIG)
    authoring.add_schema_to(commands)
    kubernetes.add_to(commands)
    tools.add_to(commands)
    approvals.add_to(commands)
    memory.add_to(commands)
    evaluation.add_to(commands)
    usage.add_to(commands)

    policy = group(commands, "policy", "write, test and try out policy")
    authoring.add_to(policy)
    review.add_to(policy)
    log = group(commands, "audit", "read the audit log")
    audit.add_to(log)
    integrity.add_to(log)
    return parser


def main(argv: list[str]) -> int:
    if argv[:1] == ["eval"]:  # Flags may follow its file, which argparse would take for the command.
        end = [*argv, "--"].index("--")
        arguments = _parser().parse_args(argv[:end], argparse.Namespace(command=argv[end + 1 :]))
    else:
        arguments = _parser().parse_args(argv or ["--help"])
    try:
        logs.configure(is_service=arguments.function in _SERVICES)
    except ValueError as error:
        sys.exit(f"sidegate: {error}")
    module, _, function = arguments.function.partition(".")
    try:
        gc.disable()  # Imports leave little garbage, and looking for it is a quarter of their time.
        command = getattr(importlib.import_module(f"proxy.cli.{module}"), function)
        gc.enable()
        status: int = command(arguments)
        sys.stdout.flush()
    except OperatorError as error:
        print(f"sidegate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `sidegate audit list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
