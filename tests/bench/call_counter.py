"""Runs a Python script, and keeps the number of Python calls that it has made in a file.

Usage: `python -m tests.bench.call_counter FILE SCRIPT [ARGUMENT...]`. Each resumption of a coroutine or a
generator counts as a call, and calls of C functions do not count.
"""

import mmap
import runpy
import sys
import threading
from pathlib import Path


def shared_counter(file):
    """Returns a view whose one item is the count. Another process reads it without waking the script."""
    with Path(file).open("ab+") as opened:
        opened.truncate(8)
        return memoryview(mmap.mmap(opened.fileno(), 8)).cast("Q")


def main():
    _, file, *sys.argv = sys.argv
    counter = shared_counter(file)

    def count(frame, event, argument):
        if event == "call":
            counter[0] += 1

    threading.setprofile(count)
    sys.setprofile(count)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
