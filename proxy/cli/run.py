"""`sidegate run` runs a sidecar for the lifetime of one command."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress

from proxy.cli_support.errors import CommandError
from proxy.features.recording.cli.options import cassette_of, source_of
from proxy.server.child_environment import command_for, environment_for
from proxy.server.process import run_loop
from proxy.server.sidecar import Sidecar

log = logging.getLogger(__name__)

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(arguments: Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise CommandError("name the command to run, as in `sidegate run -- python app.py`")
    return run_loop(_run(arguments, command))


async def _run(arguments: Namespace, command: list[str]) -> int:
    source = source_of(arguments)
    # The command gets the addresses in its environment, so the ports may move if they are taken.
    async with Sidecar(
        source, ports_may_move=True, shares_stdout=True, cassette=cassette_of(arguments)
    ) as sidecar:
        if sidecar.generation.config.default_agent is None:
            log.warning("There is no default agent, so calls without a key are refused. Pass --agent NAME.")
        command, environment = command_for(sidecar, command), environment_for(sidecar, source)
        loop = asyncio.get_running_loop()
        children: list[subprocess.Popen[bytes]] = []
        for number in _FORWARDED:
            loop.add_signal_handler(number, _forward, number, children, sidecar)
        try:
            # Sidegate's own descriptors close on exec. Those that it inherited are meant for the command.
            children.append(subprocess.Popen(command, env=environment, close_fds=False))  # noqa: ASYNC220
        except OSError as error:
            print(f"sidegate: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        status = await asyncio.to_thread(children[0].wait)
    return status if status >= 0 else 128 - status


def _forward(number: int, children: list[subprocess.Popen[bytes]], sidecar: Sidecar) -> None:
    """Passes a signal on to the command.

    If the command is not running, the signal ends the sidecar's drain.
    """
    if not children or children[0].returncode is not None:
        sidecar.cut_drain_short()
    # A terminal signals its whole foreground group, and a second Ctrl-C often means "force".
    elif not (number in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
        children[0].send_signal(number)


def _is_in_the_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
