"""Compares each list with what the fleet has stored, and records the changes once."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import INSTRUCTIONS, Definitions
from proxy.core.context import BuildContext
from proxy.detection.scrubber import Scrubber
from proxy.errors import ProxyError
from proxy.features.pins.history import Change, History, View
from proxy.features.pins.records import difference_fields
from proxy.features.pins.stored import StoredSubject, Texts
from proxy.policy.pins import pin_of
from proxy.storage.ttl_store import TtlStore
from proxy.threads.offload import run_in_thread

log = logging.getLogger(__name__)

MAX_WAITING = 256
MAX_WAITING_BYTES = 32 * 1024**2
_LONGEST_DELAY = 0.5
"""The seconds for which a list waits for its comparison, which then goes on without it."""
_RETRY_IN = 2.0
_MAX_RECORDED_DIGESTS = 8


@dataclass
class Sighting:
    """One list of a server's tools, a part of one, or the server's instructions."""

    server: str
    is_of_instructions: bool
    owner: str
    """A digest of whose credential was used. It is empty for the one that all callers share."""
    has_handshake: bool
    view: View
    source: bytes
    """The JSON of the entries, or of the instructions."""
    at: float
    agent: str
    request_id: str
    scrubber: Scrubber
    is_recorded: bool = False
    """Whether its changes are in the log, so that another try at storing it must not repeat them."""

    @property
    def place(self) -> tuple[str, bool, str, bool]:
        return self.server, self.is_of_instructions, self.owner, self.has_handshake

    def texts(self) -> Texts:
        """Returns its definitions, without any credential that the server has put in them."""
        read = definitions.of_instructions if self.is_of_instructions else definitions.of_tools
        found = json_text.dump(_by_digest(read(json_text.parse_own(self.source))))
        texts: Texts = json_text.parse_own(self.scrubber.without_secrets(found))
        return texts


class ChangeLog:
    """The lists that wait to be compared, in order. It lasts as long as the process.

    A store that is slow or down refuses nothing: the lists wait, and are compared when it is back.
    """

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._counts = context.host.metrics.counter(
            "tool_definition_changes", "Changes of MCP tools' definitions.", "upstream", "change"
        )
        self._waiting: deque[Sighting] = deque()
        self._task: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._copies: dict[str, bytes] = {}

    def activate(self, context: BuildContext) -> None:
        self._context = context
        for name in [name for name, each in context.config.upstreams.items() if each.kind == "mcp"]:
            for change in ("added", "changed", "removed", "muted"):
                self._counts[name, change] += 0

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()

    async def note(self, sighting: Sighting) -> None:
        """Has the sighting compared, and waits a short while for that."""
        last = next((each for each in reversed(self._waiting) if each.place == sighting.place), None)
        if last is None or last.view != sighting.view:
            self._waiting.append(sighting)
            self._make_room()
        await self._catch_up()

    async def served(self, server: str, *, is_of_instructions: bool) -> Definitions | None:
        """Returns the definitions that callers were last shown, or None if no whole list was seen."""
        await self._catch_up()
        subject = self._subject(server, is_of_instructions)
        stored = (await subject.history()).value
        if not stored or not (history := History.unpack(stored)).has_baseline:
            return None
        texts, found = await subject.texts(), Definitions()
        for name, tool in history.tools.items():
            if variants := {
                each: texts[each] for each in tool.variants if tool.variants[each] and each in texts
            }:
                found[name] = variants
        return found

    def _subject(self, server: str, is_of_instructions: bool) -> StoredSubject:
        store = self._context.storage.get(TtlStore)
        return StoredSubject(store, self._copies, server, is_of_instructions=is_of_instructions)

    def _make_room(self) -> None:
        """Drops the oldest lists of the server that has the most. Its next list still shows what changed."""
        waiting = self._waiting
        while len(waiting) > 2 and (
            len(waiting) > MAX_WAITING or sum(len(each.source) for each in waiting) > MAX_WAITING_BYTES
        ):
            servers = [each.server for each in waiting][1:]  # The first is being compared.
            del waiting[1 + servers.index(max(set(servers), key=servers.count))]

    async def _catch_up(self) -> None:
        if self._waiting and self._retry is None:
            await asyncio.wait([self._start()], timeout=_LONGEST_DELAY)

    def _start(self) -> asyncio.Task[None]:
        self._retry = None
        if self._task is None or self._task.done():
            self._task = self._context.storage.background.spawn(self._compare_all())
        return self._task

    async def _compare_all(self) -> None:
        while self._waiting:
            sighting = self._waiting[0]
            subject = self._subject(sighting.server, sighting.is_of_instructions)
            try:  # Nearly every list is the same as the last, and needs no lock.
                if await self._compare(subject, sighting, may_write=False):
                    async with subject.locked():
                        await self._compare(subject, sighting, may_write=True)
            except ProxyError:  # The store has logged why.
                self._retry = asyncio.get_running_loop().call_later(_RETRY_IN, self._start)
                return
            except Exception as error:  # One odd list must not keep the others from being compared.
                log.error(
                    "A list of '%s' was not compared: an internal %s", sighting.server, type(error).__name__
                )
            self._waiting.popleft()

    async def _compare(self, subject: StoredSubject, sighting: Sighting, *, may_write: bool) -> bool:
        """Returns whether the store has to change for this sighting, and changes it if it may."""
        stored, owner = await subject.history(), sighting.owner
        last = await subject.view(owner, sighting.has_handshake, sighting.view)
        if last.view is None:  # A revision's first list is compared with the other's, so a removal shows.
            last = (await subject.view(owner, not sighting.has_handshake, sighting.view))._replace(
                is_due=True
            )
        if time.time() >= last.seen_at > sighting.at:  # A later list has been compared already.
            return False
        history, pinned = History.unpack(stored.value) if stored.value else History(), self._pins_of(sighting)
        accepted = None if pinned is None or history.has_baseline else definitions.digests_of(pinned)
        view, changes = history.compare(last.view, sighting.view, time.time(), accepted)
        is_news = bool(changes) or stored.is_due or history.packed() != stored.value
        if may_write and is_news:
            texts = await subject.texts() | _by_digest(pinned or {})
            texts |= await run_in_thread(len(sighting.source), sighting.texts)
            if not sighting.is_recorded:
                await self._record(sighting, changes, texts)
            await subject.put_history(history, texts)
        if may_write:
            await subject.put_view(owner, sighting.has_handshake, view, sighting.at, sighting.agent)
        return is_news or last.is_due or view != last.view

    def _pins_of(self, sighting: Sighting) -> Definitions | None:
        """Returns the pins of the sighting's subject, or None if the pin file lacks its server."""
        pins = self._context.config.pins
        if not pins.loaded or sighting.server not in pins.loaded.servers.keys() - pins.exempt:
            return None
        pinned = pins.loaded.servers[sighting.server].items()
        return {name: each for name, each in pinned if (name == INSTRUCTIONS) == sighting.is_of_instructions}

    async def _record(self, sighting: Sighting, changes: list[Change], texts: Texts) -> None:
        due, server = [each for each in changes if not each.is_muted], sighting.server
        size = sum(
            len(json_text.dump(texts.get(digest))) for each in due for digest in each.before + each.after
        )
        fields = await run_in_thread(
            size, lambda: [difference_fields(each, texts, sighting.scrubber) for each in due]
        )
        for change, differences in zip(due, fields, strict=True):
            self._context.audit.write_event(self._event(sighting, change) | differences, {})
        sighting.is_recorded = True
        for change in changes:
            self._counts[server, "muted" if change.is_muted else change.kind] += 1
        if due:
            advice = "`sidegate audit list --event tool_definition` shows how"
            log.warning(
                "The MCP server '%s' has changed %d of its definitions; %s.", server, len(due), advice
            )

    def _event(self, sighting: Sighting, change: Change) -> JsonObject:
        """Returns a record without its differences. It names no tenant, as `before` may be another's."""
        name = sighting.scrubber.name(definitions.label_of(sighting.server, change.name))
        event: JsonObject = {
            "event": "tool_definition",
            "step": change.kind,
            "name": definitions.visible(name),
            "upstream": sighting.server,
            "agent": sighting.agent,
            "seen_in": sighting.request_id,
            "digests_before": change.before[:_MAX_RECORDED_DIGESTS],
            "digests_after": change.after[:_MAX_RECORDED_DIGESTS],
        }
        if change.after and (pinned := self._context.config.pins.of_server(sighting.server)) is not None:
            event["accepted"] = pin_of(pinned.get(change.name, ()), change.after)["state"] == "pinned"
        if change.muted_until:
            event["muted_until"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(change.muted_until))
        return event


def _by_digest(found: Definitions) -> Texts:
    return {digest: each for variants in found.values() for digest, each in variants.items()}
