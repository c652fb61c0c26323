"""The `sidegate` command in a fork of a process that has imported it. Imports are most of a start."""

import atexit
import gc
import multiprocessing
import os
import re
import subprocess
import sys

from sidegate.__main__ import main
from tests.support import code_cache

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload([__name__, "proxy.cli.serve", "proxy.policy.embedded"])
_READ_BEFORE_THE_FORK = re.compile(r"PYTHON.*|SSL_.*|TZ|LANG|LC_.*")


def can_fork(arguments, env):
    """Returns whether a fork can run this command. Workers need the interpreter's own command line."""
    return "--workers" not in arguments and not any(map(_READ_BEFORE_THE_FORK.fullmatch, env))


class Forked:
    """A forked command, with the part of `subprocess.Popen` that tests use.

    `stdout` and `stderr` are paths.
    """

    def __init__(self, args, *, cwd, env, stderr, stdout=os.devnull):
        self.args = args
        self._process = _SERVER.Process(target=_run, args=(args, cwd, dict(env), stdout, stderr), daemon=True)
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def _run(args, cwd, env, stdout, stderr):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.argv = args
    code_cache.turn_on()
    try:
        main()
    finally:  # A fork skips the interpreter's exit, at which what was left open is reported.
        atexit._run_exitfuncs()
        gc.unfreeze()
        gc.collect()
