"""The command line. Each command imports its own code, so none pays for another's."""

import argparse
import gc
import importlib
import os
import sys
from pathlib import Path

from proxy.cli import logs
from proxy.cli.flags import audit, authoring, custody, evaluation, kubernetes, memory, review
from proxy.cli.flags.shared import CONFIG, DATA, add, group

_SERVICES = ("serve.serve", "run.run", "collect.collect")


class CommandError(Exception):
    """Ends a command with this message and status 1."""


def _address(text: str) -> str:
    from proxy.config.values import parse_address

    try:
        return str(parse_address(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"sidegate {version('sidegate')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    ports = argparse.ArgumentParser(add_help=False)
    ports.add_argument(
        "--listen", type=_address, metavar="HOST:PORT", help="the data port; 0 takes a free one"
    )
    ports.add_argument("--admin-listen", type=_address, metavar="HOST:PORT", help="the admin port")
    agent = argparse.ArgumentParser(add_help=False)
    agent.add_argument("--agent", metavar="NAME", help="the agent that a caller without a key is")

    parser = argparse.ArgumentParser(
        prog="sidegate",
        description="Authorizes, limits, masks and audits an AI product's model and tool calls.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    add(commands, "serve", "serve.serve", "run the sidecar", CONFIG, agent, ports, evaluation.TAPE)
    run = add(
        commands,
        "run",
        "run.run",
        "run a command with its base URLs set to a sidecar",
        CONFIG,
        agent,
        ports,
        evaluation.TAPE,
    )
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    demo = add(commands, "demo", "demo.demo", "show six products against stand-in upstreams", ports)
    demo.add_argument("--once", action="store_true", help="exit after the last scene")
    demo.add_argument("--config", type=Path, metavar="FILE", help="your own, with ${STAND_INS} in its URLs")
    demo.add_argument(
        "--traffic",
        choices=["good", "bad"],
        help="only what the products should do, or only what they should not",
    )
    add(commands, "init", "files.init", "write a commented starter configuration", CONFIG)
    add(commands, "check", "files.check", "validate configuration, tools and policy", CONFIG)
    authoring.add_schema_to(commands)
    kubernetes.add_to(commands)

    tools = group(commands, "tools", "describe tools")
    importing = add(
        tools, "import", "tools.import_openapi", "print an OpenAPI document's operations as tools"
    )
    importing.add_argument("file", metavar="FILE", help="OpenAPI 3.0, 3.1 or Swagger 2.0; - reads a pipe")
    importing.add_argument("--upstream", required=True, metavar="NAME", help="the upstream that serves them")
    importing.add_argument("--domain", metavar="NAME", help="what names start with (default: the upstream)")
    importing.add_argument("--json", action="store_true", help="print JSON")

    admin = argparse.ArgumentParser(add_help=False, parents=[DATA])
    admin.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
    held = commands.add_parser("approvals", help="see and decide held calls", parents=[admin])
    held.set_defaults(function="approvals.list_approvals", state="pending")
    approvals = held.add_subparsers(metavar="COMMAND")
    # What was given before the subcommand must not be overwritten by its defaults.
    again = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    again.add_argument("--config", type=Path, metavar="FILE", help="default: sidegate.yaml, if it exists")
    again.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
    again.add_argument("--json", action="store_true", help="print JSON")
    waiting = add(approvals, "list", "approvals.list_approvals", "list held calls, latest first", again)
    waiting.add_argument("--state", default="pending", help="default: pending; `all` shows every state")
    add(approvals, "show", "approvals.show", "show one, with all its arguments", again).add_argument("id")
    for verb, text in (("approve", "let a held call be sent, once"), ("reject", "refuse a held call")):
        deciding = add(approvals, verb, "approvals.decide", text, again)
        deciding.set_defaults(verb=verb)
        deciding.add_argument("id")
        deciding.add_argument("--reason", help="recorded, and told to the caller of a rejected call")

    memory.add_to(commands, admin)
    evaluation.add_to(commands)

    usage = add(commands, "usage", "usage.report", "report tokens and spend, by default this month's", DATA)
    usage.add_argument("--csv", action="store_true", help="print CSV")
    usage.add_argument(
        "--by",
        action="append",
        metavar="NAMES",
        help="any of agent (the default), tenant, user, model, task, day",
    )
    usage.add_argument("--month", metavar="YYYY-MM")
    usage.add_argument("--from", dest="first", metavar="YYYY-MM-DD", help="default: the month's first day")
    usage.add_argument("--to", dest="last", metavar="YYYY-MM-DD", help="the last day; default: today")

    policy = group(commands, "policy", "write, test and try out policy")
    authoring.add_to(policy)
    review.add_to(policy)
    log = group(commands, "audit", "read the audit log")
    audit.add_to(log)
    custody.add_to(log)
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
    except CommandError as error:
        print(f"sidegate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `sidegate audit list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
