"""The flags of `sidegate policy`."""

import argparse
from pathlib import Path

from proxy.cli_support.flags import CONFIG, DATA, PERIOD, Commands, add, group

ORDER = 110


def add_commands(commands: Commands) -> None:
    policy = group(commands, "policy", "write, test and try out policy")
    _add_authoring(policy)
    _add_simulation(policy)
    _add_diff(policy)


def _add_authoring(policy: Commands) -> None:
    text = "run your Rego tests with the stock policy; exits 1 if one fails, or if there is none"
    _add_folder(add(policy, "test", "proxy.cli.policy.authoring:test", text, DATA))

    build = add(
        policy,
        "build",
        "proxy.cli.policy.authoring:build",
        "write a bundle of the stock policy and yours",
        CONFIG,
    )
    rules = build.add_mutually_exclusive_group()
    _add_folder(rules)
    rules.add_argument("--stock-only", action="store_true", help="with no rules of your own")
    build.add_argument(
        "--target",
        choices=["embedded", "server"],
        default="embedded",
        help="for policy.bundle (the default), or for `opa run --server --bundle`",
    )
    build.add_argument(
        "--output", type=Path, default=Path("bundle.tar.gz"), metavar="FILE", help="default: bundle.tar.gz"
    )


def _add_folder(command: argparse._ActionsContainer) -> None:
    command.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="default: the configuration's policy.dir"
    )


def _add_diff(policy: Commands) -> None:
    text = "list who gains or loses which model or tool; exits 1 on a gain, and 2 on an error"
    diff = add(policy, "diff", "proxy.cli.policy.diff:diff", text)
    diff.add_argument("old", type=Path, metavar="OLD", help="the configuration in force")
    diff.add_argument("new", type=Path, metavar="NEW", help="the candidate")
    diff.add_argument("--json", action="store_true", help="print JSON")


def _add_simulation(policy: Commands) -> None:
    text = "show each part of a verdict: that of a recorded call, or of one that you describe"
    explain = add(policy, "explain", "proxy.cli.policy.explain:explain", text, DATA)
    explain.add_argument("request_id", nargs="?", help="from X-Sidegate-Request-Id, or from `audit list`")
    explain.add_argument("--agent", dest="by_agent", metavar="NAME", help="default: the default agent")
    explain.add_argument("--user", metavar="ID", help="default: an anonymous one")
    explain.add_argument("--tenant", metavar="ID")
    explain.add_argument("--role", action="append", metavar="NAME", help="one that the user's JWT would give")
    explain.add_argument("--tool", metavar="NAME")
    explain.add_argument("--model", metavar="NAME", help="in place of a tool")
    explain.add_argument("--arguments", metavar="JSON", help="the tool's; without them, none is validated")
    explain.add_argument("--label", action="append", metavar="NAME", help="one of X-Sidegate-Context")
    explain.add_argument("--data-label", action="append", metavar="NAME", help="one that was read earlier")
    explain.add_argument("--flag", action="append", metavar="NAME", help="such as untrusted or duplicate")
    explain.add_argument("--time", metavar="WHEN", help="such as 2027-01-04T09:30+08:00; default: now")

    text = "print what another configuration would decide differently for recorded calls; exits 1 if anything"
    replay = add(policy, "replay", "proxy.cli.policy.replay:replay", text, DATA, PERIOD)
    replay.add_argument("--against", type=Path, required=True, metavar="FILE", help="the candidate")
    replay.add_argument("--examples", type=int, default=3, metavar="N", help="for each group (default: 3)")
    replay.add_argument("--strict", action="store_true", help="also exit 1 for what cannot be judged")

    text = "write a configuration whose grants and tools cover the recorded calls, and no more"
    suggest = add(policy, "suggest", "proxy.cli.policy.suggest:suggest", text, CONFIG, PERIOD)
    suggest.add_argument("--output", type=Path, metavar="FILE", help="a new file; default: standard output")
    suggest.add_argument(
        "--keep-offered",
        action="store_true",
        help="also grant the tools that models were shown and never called",
    )
    for each in (replay, suggest):
        each.add_argument("--agent", dest="by_agent", metavar="NAME", help="only this agent's calls")
        each.add_argument("--log", type=Path, metavar="FOLDER", help="default: the configuration's audit.dir")
