"""Writes an audit record for each revision of the configuration or the policy, with what changed."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import policies
from adapters.json_text import JsonObject
from proxy.config import outline
from proxy.config.document import Location
from proxy.generation import Generation

MAX_CHANGES = 200
MAX_DIFF_LENGTH = 8000
_FORMAT_VERSION = 1


class _Revision(NamedTuple):
    """The form of a revision that is stored and compared. It has no secrets."""

    settings: dict[str, Any]
    """Each setting as it may be shown, by its dotted path."""
    rules: dict[str, str]
    """The text of each Rego file, and a digest of every other policy file."""


class ChangeLog:
    """Remembers the last revision, to compare the next one with."""

    def __init__(self) -> None:
        self._last: _Revision | None = None
        self._unmasked: dict[str, list[Any]] = {}
        """The real value of each setting, secrets included. These are compared in memory and never stored."""

    def note(self, generation: Generation, cause: str, variables: Mapping[Location, list[str]]) -> None:
        """Records the revision if it differs from the last one.

        The last revision is stored beside the audit chain, because most changes come with a restart.
        """
        file = generation.audit.log.folder / f"{generation.audit.log.chain}.revision"
        unmasked: dict[str, list[Any]] = {}
        shown: dict[str, Any] = {}
        scrub = cache(generation.audit.scrubber.name)  # Every user has the same few keys and roles.
        for path, value in outline.settings(generation.config):
            name = ".".join(map(scrub, path))
            unmasked.setdefault(name, []).append((path, value))
            shown[name] = outline.shown(value, path, scrub, variables)
        now, before = _Revision(shown, _rules(generation)), self._last or _stored(file)
        changed = {
            name for name in self._unmasked.keys() & unmasked.keys() if self._unmasked[name] != unmasked[name]
        }
        self._last, self._unmasked = now, unmasked
        if now == before and not changed:
            return
        event: JsonObject = {"event": "revision", "cause": cause, "mode": generation.config.mode}
        event |= {"config_revision": generation.audit.revision, "policy_revision": generation.engine.revision}
        if before:
            changes = [*_setting_changes(before, now, changed), *_rule_changes(before, now)]
            event |= {"changes": changes[:MAX_CHANGES], "more_changes": max(0, len(changes) - MAX_CHANGES)}
        generation.audit.write_event(event, {})
        with suppress(OSError):  # If this fails, the next start is recorded without its changes.
            file.touch(0o600)
            file.write_text(json.dumps({"version": _FORMAT_VERSION, **now._asdict()}), encoding="utf-8")


def _stored(file: Path) -> _Revision | None:
    try:
        stored = json.loads(file.read_bytes())
        return _Revision(dict(stored["settings"]), dict(stored["rules"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _rules(generation: Generation) -> dict[str, str]:
    scrub: Callable[[str], str] = generation.audit.scrubber.name
    stock = {} if generation.config.policy.opa else {"(stock)": policies.MODULE.read_bytes()}
    return _pins(generation) | {
        name: scrub(content.decode(errors="replace"))
        if name.endswith(".rego")
        else f"sha256 {hashlib.sha256(content).hexdigest()}\n"
        for name, content in (stock | generation.policy_files).items()
    }


def _pins(generation: Generation) -> dict[str, str]:
    """Returns a line for each accepted definition, so that a revision shows which were accepted."""
    if (loaded := generation.config.pins.loaded) is None:
        return {}
    from adapters.mcp.definitions import label_of

    lines = (
        f"{generation.audit.scrubber.name(label_of(server, name))} sha256 {digest}\n"
        for server, pinned in loaded.servers.items()
        for name, variants in pinned.items()
        for digest in variants
    )
    return {"(pins)": "".join(sorted(lines))}


def _setting_changes(before: _Revision, now: _Revision, changed: set[str]) -> Iterator[JsonObject]:
    for name in before.settings | now.settings:
        was, is_now = before.settings.get(name), now.settings.get(name)
        if was != is_now or name in changed:
            yield {"setting": name, "before": was, "after": is_now}


def _rule_changes(before: _Revision, now: _Revision) -> Iterator[JsonObject]:
    for name in before.rules | now.rules:
        was, is_now = (each.rules.get(name, "").splitlines() for each in (before, now))
        import difflib  # A sidecar that is never reloaded does not need it.

        if lines := list(difflib.unified_diff(was, is_now, n=1, lineterm=""))[2:]:
            yield {"file": name, "diff": "\n".join(lines)[:MAX_DIFF_LENGTH]}
