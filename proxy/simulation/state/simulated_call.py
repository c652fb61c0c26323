"""Takes one recorded call through a simulated state: what its decisions see, and what it leaves behind."""

from functools import cached_property

from adapters.json_text import JsonObject
from proxy.identity.caller import User
from proxy.policy import history
from proxy.policy.history import Entry
from proxy.policy.inputs import Action
from proxy.simulation.recorded_decisions import InputPath, Outcome, RecordedDecision, chain_of, hides_any
from proxy.simulation.state import calls, histories, totals
from proxy.simulation.state.calls import FORGOTTEN, NOTHING_SHOWN, Caller, Ending
from proxy.simulation.state.facts import Facts, Range
from proxy.simulation.state.histories import Past
from proxy.simulation.state.labels import Labels, doubted, joined
from proxy.simulation.state.state import State
from proxy.simulation.state.totals import Added, Claim
from proxy.tools import output_tools
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import fingerprint

_UNCLEAR_FAILURE = "it is not known whether an earlier call that did not succeed had run"
_NEVER_MADE = "an earlier call was not sent at the time, so its outcome is not known"
_NEVER_ASKED = "it is not known whether an earlier call would have been approved"
_ONLY_SOME_NAMED = "only some calls of the session name their user"
_UNTRACED = "it is not known where an earlier result or conversation had its data from"
_ANY_NAMED_USER = ""


class SimulatedCall:
    """One call under one configuration. As at a sidecar, its history and labels are read when it begins."""

    def __init__(self, state: State, record: JsonObject, now: float, *, is_redacted: bool) -> None:
        self._state, self._record, self._now, self._is_redacted = state, record, now, is_redacted
        self._id, self._caller = record["request_id"], Caller.of(record, is_redacted=is_redacted)
        given = record["policy"]["input"]
        self._recorded: JsonObject = NOTHING_SHOWN | given["context"]
        self._is_to_a_model = given.get("action", {}).get("kind") == "model"
        shown = calls.conversation_in(record)
        used = sorted({state.catalog.named(each).name for each in shown["tools_used"]})
        self._shown = shown | {"tools_used": used}
        self._is_repeat = calls.is_repeat(record) or bool(state.approvals.get(record.get("approval_id"), now))
        self._own_labels = self._labels_of(used) if state.labels.given else {}
        self.labels = self._read_labels() if state.labels.given else {}
        self._step = Entry("step", now)
        self._proposed: list[str] = []
        self._past = self._read_history() if state.keeps_history else Past({}, {}, {})
        self._added: Added = []
        self._sent: tuple[Tool | None, Entry | None, str] | None = None
        """The tool of the call once it goes on, its entry in the history, and why it may not have gone on."""
        self._was_made = True

    # A user whom only the body of a model request names shares a session with anonymous tool calls.
    # A record does not say where its user was named, so what the two may share is in doubt.

    @property
    def _may_read_from(self) -> Caller | None:
        caller = self._caller
        if not caller.session or (caller.user and not self._is_to_a_model):
            return None
        return caller.as_user(None if caller.user else _ANY_NAMED_USER)

    @property
    def _may_write_to(self) -> Caller | None:
        is_shared = self._is_to_a_model and self._caller.user and self._caller.session
        return self._caller.as_user(_ANY_NAMED_USER) if is_shared else None

    def _read_history(self) -> Past:
        past = self._state.histories.read(self._caller, self._now)
        if other := self._may_read_from:
            past = past.with_unsure(self._state.histories.read(other, self._now), _ONLY_SOME_NAMED)
        if self._is_to_a_model:
            return past._replace(entries={**past.entries, **self._entries_shown(past)})
        if self._is_repeat:
            return past.without(history.keys_of_repeated(past.entries, self._fingerprint))
        name = self._record["policy"]["input"].get("action", {}).get("name", "")
        tool, proposed_by = self._state.catalog.named(name).name, self._record.get("proposed_by", "")
        self._step = history.step_of_call(past.entries, self._id, tool, proposed_by, self._now)
        return past.without(history.keys_of_call(self._id, self._step))

    @property
    def _fingerprint(self) -> str:
        action = self._record["policy"]["input"].get("action", {})
        return fingerprint(action.get("name", ""), action.get("arguments") or {})[:16]

    def _entries_shown(self, past: Past) -> history.Entries:
        return histories.shown_by(self._shown, self._state.catalog, past.entries, self._now, self._id)

    def _read_labels(self) -> Labels:
        state = self._state
        found = state.labels.read(self._caller, self._record.get("proposed_by"), self._now)
        if other := self._may_read_from:
            shared = state.labels.read(other, None, self._now, is_own=False)
            found = joined(found, doubted(shared, _ONLY_SOME_NAMED))
        found = joined(found, self._own_labels)
        if not (state.is_of_a_sample and "data_labels" in self._recorded):
            return found
        others = {name: why for name, why in found.items() if name not in state.labelled_alike}
        return others | dict.fromkeys(state.labelled_alike.intersection(self._recorded["data_labels"]), "")

    def _labels_of(self, tools: list[str]) -> Labels:
        catalog = self._state.catalog
        return {label: "" for name in tools for label in catalog.labels_of(catalog.named(name))}

    def inherit(self, names: set[str]) -> None:
        """Adds labels that reached the call in a way that records do not show, such as a stored response."""
        state = self._state
        inherited = {x: "" if x in state.labelled_alike else _UNTRACED for x in names & state.labels.given}
        self.labels = joined(self.labels, inherited)

    # What policy sees

    @property
    def definitions(self) -> object:
        return self._state.definitions

    def claims(self, user: User, action: Action, lost: list[InputPath]) -> list[Claim]:
        """Returns the action's claim on each total that policy sees with it. Raises InvalidAmount."""
        if not self._state.config.totals:
            return []
        caller = self._caller.without_session() if calls.has_made_up_session(self._record) else self._caller
        claims = self._state.totals.claims(caller, chain_of(self._record), user, action, lost)
        return (
            [Claim(x.charge._replace(amount=0, proposal="")) for x in claims] if self._is_repeat else claims
        )

    def facts(self, original: RecordedDecision, action: Action, claims: list[Claim]) -> Facts:
        """Returns what a decision on this action sees of earlier calls."""
        state, (least, ranges, unknown) = self._state, self.of_history
        if not state.engine.may_read("history", action):  # The list is long, and a request has many offers.
            least, unknown = {name: least[name] for name in NOTHING_SHOWN}, frozenset()
        if ranges and not any(state.engine.may_read(each, action) for each in history.MEMBERS):
            ranges = []
        least = least | {"data_labels": sorted(name for name, why in self.labels.items() if not why)}
        if doubts := frozenset(filter(None, self.labels.values())):
            ranges = [*ranges, Range({"data_labels": sorted(self.labels)}, doubts)]
        if claims:
            sums, open_sums = state.totals.read(claims, action.stage, self._now)
            known = (
                sums.keys() & state.totalled_alike & original.totals.keys() if state.is_of_a_sample else ()
            )
            least["totals"] = sums | {name: original.totals[name] for name in known}
            ranges = [*ranges, *(each for name, each in open_sums.items() if name not in known)]
        return Facts(least, ranges, unknown)

    @cached_property
    def of_history(self) -> Facts:
        """The members `history`, `tools_used`, `steps` and `failures`."""
        state, past, recorded = self._state, self._past, self._recorded
        if not state.keeps_history:
            return Facts(self._shown | {"history": []}, [])
        facts = past.facts(self._shown, (each.name for each in state.catalog.declared))
        if not (state.is_of_a_sample and "conversation" in self._record["policy"]):
            return facts
        exact = facts.least | {name: recorded[name] for name in NOTHING_SHOWN}
        if "history" not in recorded or not state.remembers_alike:
            return Facts(exact, [], frozenset({FORGOTTEN}))
        is_masked = self._is_redacted and hides_any(recorded, ["history"])
        why = frozenset({"a remembered value is masked"} if is_masked else ())
        return Facts(exact | {"history": recorded["history"]}, [], why)

    # What the call leaves behind

    def settle(
        self, original: RecordedDecision, action: Action, claims: list[Claim], outcome: Outcome, doubt: str
    ) -> None:
        """Notes what follows from a decision. `doubt` says why its outcome is not certain, if it is not."""
        if self._is_repeat or original.stage == "offer" or not self._state.memory:
            return
        is_proposed = original.stage == "propose"
        if not is_proposed:  # A proposal keeps no room once its call has come, even if that is refused.
            self._state.totals.withdraw_proposal(claims, self._now)
        if calls.was_stopped(original) or (outcome == "refused" and not doubt):
            return
        if outcome == "held" and not doubt:
            if is_proposed and action.tool and action.tool.server:  # It will wait at its endpoint.
                claims = []
            elif (was_approved := calls.was_approved(original)) is None:
                doubt = _NEVER_ASKED
            elif not was_approved:
                return
        if is_proposed:
            self._deliver(action, claims, doubt)
        else:
            self._was_made = calls.went_on(original)
            self._send(action, claims, doubt)

    def ask_some_model(self) -> None:
        """Notes that the request goes to a model about which policy is not asked."""
        self._send(Action("model", "", None), [], "")

    def _send(self, action: Action, claims: list[Claim], doubt: str) -> None:
        state, caller, now, entry = self._state, self._caller, self._now, None
        if approval := self._record.get("approval_id"):
            state.approvals.put(approval, True, now + history.SESSION_KEPT_FOR)
        self._added = state.totals.add(claims, action.stage, now, doubt)
        if self._is_to_a_model:
            state.labels.add_to_caller(caller, doubted(self._own_labels, doubt), now)
            state.labels.add_to_session(caller, doubted(self.labels, doubt), now)
            if other := self._may_write_to:
                state.labels.add_to_session(other, self.labels, now)
            if state.keeps_history:
                self._write(self._entries_shown(state.histories.read(caller, now)), doubt)
        elif action.tool and state.keeps_history:
            entry = self._write_call(action.tool, (action.details or {}).get("arguments"), doubt)
        self._sent = action.tool, entry, doubt

    def _write_call(self, tool: Tool, arguments: JsonObject | None, doubt: str) -> Entry:
        paths, vague = tool.settings.remember.arguments if tool.settings.remember else [], ""
        is_whole = arguments is not None and self._record["policy"]["input"]["action"]["kind"] == "tool"
        if paths and (not is_whole or (self._is_redacted and hides_any(arguments, paths))):
            vague = f"an argument that '{tool.name}' remembers was masked or not recorded"
        remembered = history.remembered("arguments", arguments, paths) or None
        entry = Entry("call", self._now, tool.name, fingerprint=self._fingerprint, remembered=remembered)
        self._write({f"call:{self._id}": entry, f"step:{self._id}": self._step}, doubt, vague)
        return entry

    def _write(self, put: history.Entries, doubt: str, vague: str = "") -> None:
        why_vague = {f"call:{self._id}": vague} if vague else {}
        for caller in filter(None, (self._caller, self._may_write_to) if put else ()):
            self._state.histories.write(caller, self._now, put, doubt or caller.doubt, why_vague)

    def _deliver(self, action: Action, claims: list[Claim], doubt: str) -> None:
        state, doubt = self._state, doubt or (self._sent[2] if self._sent else "")
        state.totals.add(claims, "propose", self._now, doubt)
        state.labels.add_to_proposals(self._id, self.labels, self._now)
        if state.keeps_history and action.tool and not output_tools.is_output(action.tool):
            named = history.of_proposal(action.tool, state.catalog, self._now)
            self._proposed += history.tools_in(named, "proposed")
            step = history.step_of_response(self._proposed, self._now)
            self._write({**named, f"step:{self._id}": step}, doubt)

    def end(self) -> None:
        """Notes how the call ended."""
        if self._sent is None:
            return
        (tool, entry, doubt), state = self._sent, self._state
        ending = calls.ending_of(self._record, tool) if self._was_made else Ending("unknown")
        if not ending.may_have_run:
            totals.give_back(self._added, _UNCLEAR_FAILURE if ending.may_have_run is None else "")
        if entry and not ending.has_reached:
            state.histories.withdraw(self._caller, self._now, {f"call:{self._id}", f"step:{self._id}"})
        if tool is None or ending.has_reached is False:
            return
        doubt = doubt or ("" if ending.has_reached else _UNCLEAR_FAILURE)
        if entry:
            self._end_entry(tool, entry, ending, doubt)
        if state.labels.given:
            labels = doubted(self._labels_of_result(tool), doubt)
            state.labels.add_to_caller(self._caller, labels, self._now)
            state.labels.add_to_session(self._caller, labels, self._now)

    def _labels_of_result(self, tool: Tool) -> Labels:
        own, state = dict.fromkeys(tool.settings.data_labels, ""), self._state
        if not tool.is_built_in:
            return own
        # These labels are those of the passages or the value that the tool returned, which no record has.
        alike = state.labelled_alike if self._was_made else set()
        recorded = dict.fromkeys(alike.intersection(self._record.get("result_labels", ())), "")
        arguments = self._record["policy"]["input"]["action"].get("arguments") or {}
        possible = state.labels.of_built_in(tool.name, self._record["agent"], arguments) - alike
        return joined(own, recorded, dict.fromkeys(possible, _UNTRACED))

    def _end_entry(self, tool: Tool, entry: Entry, ending: Ending, doubt: str) -> None:
        paths = tool.settings.remember.result if tool.settings.remember else []
        remembered, never_made = entry.remembered or {}, "" if self._was_made else _NEVER_MADE
        vague = never_made
        if paths and ending.outcome == "ok":
            result = histories.remembered_result(self._record, paths, is_redacted=self._is_redacted)
            if result is None:
                vague = f"a result that '{tool.name}' remembers was masked or not recorded"
            remembered = remembered | (result or {})
        put = {f"call:{self._id}": entry._replace(outcome=ending.outcome, remembered=remembered or None)}
        if ending.has_reached is None:
            put[f"step:{self._id}"] = self._step
        self._write(put, doubt, vague)
        if ending.outcome != "ok":
            self._write({f"failure:{self._id}": Entry("failure", entry.time)}, doubt or never_made)
