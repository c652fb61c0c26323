"""The `sidegate` command in a fork of a process that has imported it. Imports are most of a start."""

import atexit
import gc
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from sidegate.__main__ import main
from tests.support import code_cache

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload([__name__, "tests.support.preload"])
_READ_BEFORE_THE_FORK = re.compile(r"PYTHON.*|SSL_.*|TZ|LANG|LC_.*")


def can_fork(arguments, env):
    """Returns whether a fork can run this command. Workers need the interpreter's own command line."""
    return "--workers" not in arguments and not any(map(_READ_BEFORE_THE_FORK.fullmatch, env))


class Forked:
    """A forked command, with the part of `subprocess.Popen` that tests use.

    `stdin`, `stdout` and `stderr` are paths.
    """

    def __init__(self, args, *, cwd, env, stderr, stdin=os.devnull, stdout=os.devnull):
        self.args = args
        self._process = _SERVER.Process(
            target=_run, args=(args, cwd, dict(env), (stdin, stdout, stderr)), daemon=True
        )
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


def run(args, given, *, cwd, timeout=120):
    """Runs the command with these bytes as its input, and returns its status and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(given)
        stdout.touch()
        stderr.touch()
        process = Forked(args, cwd=cwd, env=os.environ, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.returncode, stdout.read_bytes(), stderr.read_bytes())


def _run(args, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # The command finds it from its own TMPDIR.
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.argv = args
    sys.stdin = open(0, closefd=False)  # noqa: SIM115  # multiprocessing has replaced it.
    code_cache.turn_on()
    gc.freeze = lambda: None  # What the command makes stays within reach of the last collection.
    try:
        main()
    finally:  # A fork skips the interpreter's exit, at which what was left open is reported.
        atexit._run_exitfuncs()
        gc.collect()
