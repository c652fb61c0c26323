"""The protocol between a supervisor and its worker processes."""

import socket
from pathlib import Path
from typing import NamedTuple

from proxy.config.document import ConfigError
from proxy.config.schema import Config
from proxy.server import ports

RELOAD, DRAIN, CUT = b"r", b"d", b"c"
"""The orders that a supervisor writes to a worker's channel.

They are not signals, because a terminal or systemd signals the workers too, and a second signal would end a
drain.
"""


class WorkerInfo(NamedTuple):
    """The settings that a supervisor passes to a worker when it starts it."""

    number: int
    workers: int
    folder: str
    """A private folder, with a Unix socket for each worker's own admin API."""
    channel: int
    """The descriptor to which the worker writes its banner once it serves, and from which it reads orders."""
    addresses: dict[str, str]
    descriptors: dict[str, list[int]]
    """The descriptors of the sockets that the supervisor bound, by the same keys as `addresses`."""

    @property
    def siblings(self) -> dict[int, Path]:
        return {each: self._path_of(each) for each in range(1, self.workers + 1) if each != self.number}

    @property
    def path(self) -> Path:
        return self._path_of(self.number)

    def _path_of(self, number: int) -> Path:
        return Path(self.folder, str(number))

    def sockets_of(self, key: str) -> list[socket.socket]:
        return [socket.socket(fileno=each) for each in self.descriptors[key]]

    def own_sockets(self) -> list[socket.socket]:
        self.path.unlink(missing_ok=True)  # A worker that died may have left its socket.
        return [socket.create_server(str(self.path), family=socket.AF_UNIX)]

    def check(self, config: Config) -> None:
        """Raises ConfigError if workers cannot serve this configuration, or cannot without a restart."""
        require_shareable(config)
        wanted = {key: str(address) for key, address in ports.addresses(config).items()}
        if moved := sorted(wanted.items() ^ self.addresses.items()):
            raise ConfigError(f"with --workers, a change to `{moved[0][0]}` takes a restart")


def require_shareable(config: Config) -> None:
    """Raises ConfigError if the configuration has state that several workers cannot share."""
    if config.state.redis is None and (keys := _counted_in_memory(config)):
        raise ConfigError(
            f"each worker would count `{keys[0]}` on its own; set `state.redis`, or omit --workers"
        )
    for name, upstream in config.upstreams.items():
        if upstream.command:
            raise ConfigError(
                f"a session of the MCP server `{name}` on stdio would live in one worker, and its calls "
                f"reach any; serve it over HTTP and set `upstreams.{name}.url`, or omit --workers"
            )


def _counted_in_memory(config: Config) -> list[str]:
    """Returns the keys in use that the embedded store counts in a process, and not in a shared file."""
    in_use: dict[str, object] = {
        "limits": config.limits,
        "budgets": config.budgets,
        "runaway": config.runaway.model_dump(exclude_unset=True),
    }
    for name, agent in config.agents.items():
        in_use |= {f"agents.{name}.budget": agent.budget, f"agents.{name}.runaway": agent.runaway}
    in_use |= {f"upstreams.{name}.pace": each.pace for name, each in config.upstreams.items()}
    return [key for key, value in in_use.items() if value]
