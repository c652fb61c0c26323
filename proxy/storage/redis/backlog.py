"""Keeps the writes that failed, until Redis is back."""

from collections import deque
from itertools import islice

from proxy.shares import share_of
from proxy.storage.redis.scripts import Command

MAX_COMMANDS = 10_000
"""The number of writes that are kept. Past it or `MAX_BYTES`, only an agent within its share may add one."""
MAX_BYTES = 32 * 1024**2
_MAX_REJECTIONS = 3


class Backlog:
    """A bounded queue of commands, each with how often the server has rejected it."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Command, int]] = deque()
        self._bytes = 0
        self.dropped = 0
        """The number of commands that were not kept. The connection resets it once it has logged them."""

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, command: Command, rejections: int = 0) -> None:
        """Keeps a command, unless there is no room for it or Redis keeps rejecting it."""
        is_full = len(self) >= MAX_COMMANDS or self._bytes + command.size > MAX_BYTES
        if (is_full and self._has_its_share(command)) or rejections >= _MAX_REJECTIONS:
            self.dropped += 1
            command.when_over()
        else:
            self._queue.append((command, rejections))
            self._bytes += command.size

    def take(self, most: int) -> list[tuple[Command, int]]:
        """Removes and returns the oldest commands, each with its number of rejections."""
        batch = [self._queue.popleft() for _ in range(min(len(self), most))]
        self._bytes -= sum(command.size for command, _ in batch)
        return batch

    def _has_its_share(self, command: Command) -> bool:
        """Whether the command's agent has its share of the backlog already, or would pass it."""
        own = (each for each, _ in self._queue if each.agent == command.agent)
        sizes = [each.size for each in islice(own, share_of(MAX_COMMANDS))]
        return len(sizes) >= share_of(MAX_COMMANDS) or sum(sizes) + command.size > share_of(MAX_BYTES)
