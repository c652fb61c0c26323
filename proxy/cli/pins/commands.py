"""The three commands on the pin file. Only `accept` changes what the file says of a server that it has."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress

from adapters.errors import Unreadable
from adapters.mcp.definitions import INSTRUCTIONS, Definitions, readable, visible
from proxy.audit.query.wording import plural
from proxy.cli.pins import comparison, sources
from proxy.cli.pins.comparison import Comparison
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader, pin_file

_ONLY_THE_SIDECAR = (
    "If the sidecar refuses a tool all the same, its server shows it another: pass --from-sidecar."
)


class _Pins:
    """The pin file of a command's configuration, and the servers that the command is about."""

    def __init__(self, arguments: Namespace, *, must_exist: bool) -> None:
        source = source_of(arguments)
        self.settings, known = loader.pins(source), loader.mcp_upstreams(source)
        self.path = self.settings.path_in(source.folder)
        self.needed = [name for name in known if name not in self.settings.exempt]
        """The servers whose tools need pins."""
        if not self.needed:
            raise CommandError("the configuration has no `mcp` upstream to pin")
        for name in [name for name in arguments.upstream if name not in self.needed]:
            why = (
                "is in `pins.exempt`"
                if name in known
                else f"is none of the MCP upstreams {', '.join(self.needed)}"
            )
            raise CommandError(f"{visible(name)} {why}")
        self.chosen: list[str] = list(dict.fromkeys(arguments.upstream)) or self.needed
        is_there = must_exist or os.path.lexists(self.path)
        self.servers: dict[str, Definitions] = dict(pin_file.read(self.path).servers) if is_there else {}
        self._as_read = dict(self.servers) if is_there else None

    def write(self) -> None:
        """Replaces the file in one step, since a sidecar may read it at any time."""
        content, target = pin_file.content_of(self.servers), self.path.resolve()
        try:
            pin_file.parse(content)
        except Unreadable as error:
            raise CommandError(f"the definitions do not fit in a pin file: {visible(str(error))}") from None
        if (pin_file.read(self.path).servers if os.path.lexists(self.path) else None) != self._as_read:
            raise CommandError(f"{self.path} was changed meanwhile; run the command again")
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise CommandError(f"cannot write {self.path}: {error.strerror}") from None
        if not self.settings.enabled:
            _print(["`pins.enabled` is false, so the file has no effect."])
        for name in [name for name in self.needed if name not in self.servers]:
            _print([f"{name} is not pinned, so its tools are refused. Pin it, or list it in `pins.exempt`."])


def pin(arguments: Namespace) -> int:
    pins = _Pins(arguments, must_exist=False)
    served = sources.served(arguments, pins.chosen, pins.servers)
    fresh = {name: each for name, each in served.items() if name not in pins.servers}
    for name, found in fresh.items():
        count = len(found.keys() - {INSTRUCTIONS})
        _print(
            [f"{name}: {count} {plural('tool', count)}" + ", and its instructions" * (INSTRUCTIONS in found)]
        )
        several = [each for each in comparison.compare({}, {name: found}) if len(each.served) > 1]
        _print(f"  {visible(each.label)} has {len(each.served)} definitions" for each in several)
    if fresh:
        pins.servers |= fresh
        pins.write()
        _print([f"Pinned in {pins.path}. Read that file, and commit it."])
    if differing := [each for each in comparison.compare(pins.servers, served) if each.kind]:
        _show(arguments, differing)
    elif not fresh:
        _print([f"{pins.path} is up to date."])
    return int(bool(differing))


def diff(arguments: Namespace) -> int:
    pins = _Pins(arguments, must_exist=True)
    compared = comparison.compare(pins.servers, sources.served(arguments, pins.chosen, pins.servers))
    differing = [each for each in compared if each.kind]
    if arguments.json:
        changes = list(map(comparison.as_json, differing))
        _print([readable({"changes": changes, "digest": comparison.digest_of(differing)})])
    elif differing:
        _show(arguments, differing)
    else:
        _print(["Every definition is pinned.", *[_ONLY_THE_SIDECAR] * (not arguments.from_sidecar)])
    return int(bool(differing))


def accept(arguments: Namespace) -> int:
    if bool(arguments.names) == arguments.all:
        raise CommandError(
            "name the tools to accept, or pass --all; `sidegate tools diff` shows what differs"
        )
    pins = _Pins(arguments, must_exist=True)
    # A server that has nothing to do with the named tools is not asked, and may be down.
    servers = [
        server
        for server in pins.chosen
        if arguments.all or any(name.startswith((f"{server}.", f"{server}:")) for name in arguments.names)
    ]
    compared = comparison.compare(pins.servers, sources.served(arguments, servers, pins.servers))
    chosen = _chosen(compared, arguments.names)
    if arguments.digest is not None and arguments.digest != comparison.digest_of(chosen):
        raise CommandError(
            "that is not the digest of what the server gives now; run `sidegate tools diff` again"
        )
    accepted = []
    for each in chosen:
        variants = (each.pinned if arguments.keep else {}) | each.served
        if variants.keys() != each.pinned.keys():
            tools = pins.servers.get(each.server, {}) | {each.name: variants}
            pins.servers[each.server] = {name: kept for name, kept in tools.items() if kept}
            accepted.append(each)
    if not accepted:
        _print(["There is nothing to accept.", *[_ONLY_THE_SIDECAR] * (not arguments.from_sidecar)])
        return 0
    for each in accepted:
        _print(
            comparison.lines_of(each)
            if each.kind
            else [f"dropped the other definitions of {visible(each.label)}"]
        )
    pins.write()
    _print(["", f"Accepted {len(accepted)} {plural('change', len(accepted))} in {pins.path}."])
    return 0


def _chosen(compared: list[Comparison], names: list[str]) -> list[Comparison]:
    """Returns the named tools, or all that differ. A name may be spelt as `diff` prints it."""
    if not names:
        return [each for each in compared if each.kind]
    spellings = [{each.label, visible(each.label)} for each in compared]
    for name in [name for name in names if not any(name in each for each in spellings)]:
        raise CommandError(
            f"no server or pin has {visible(name)}; write <upstream>.<the server's name for the tool>"
        )
    return [each for each, spelt in zip(compared, spellings, strict=True) if not spelt.isdisjoint(names)]


def _show(arguments: Namespace, differing: list[Comparison]) -> None:
    for each in differing:
        _print([*comparison.lines_of(each), ""])
    flags = [f"--config {shlex.quote(str(arguments.config))}"] * bool(arguments.config)
    flags += [f"--upstream {name}" for name in arguments.upstream]
    flags += ["--from-sidecar"] * arguments.from_sidecar + [
        f"--url {shlex.quote(arguments.url or '')}"
    ] * bool(arguments.url)
    command, count = " ".join(["sidegate tools accept", *flags]), len(differing)
    _print(
        [
            f"{count} {plural('change', count)} from the pins. To accept one, or all as they are shown here:",
            f"  {command} NAME --digest DIGEST",
            f"  {command} --all --digest {comparison.digest_of(differing)}",
        ]
    )


def _print(lines: Iterable[str]) -> None:
    """Writes UTF-8, whatever the terminal's encoding, so that a Chinese description is never lost."""
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
