"""Makes the editor for each direction of an attempt, and keeps the request's placeholders."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.detection.editor import ActionsByKind, Editor
from proxy.detection.fields import FieldRule, Fields, ObservedFields
from proxy.detection.kinds import Direction
from proxy.detection.scanner import Scanner
from proxy.detection.vault import Vault
from proxy.features.redaction.detectors import Detectors
from proxy.reporting.scrubbing import known_value_detectors


class RedactionState:
    """The redaction feature's state for one request, across its attempts."""

    def __init__(self) -> None:
        self.vault: Vault | None = None
        """The values behind this request's placeholders."""
        self.withheld_fields: set[FieldRule] = set()


def filled_vault(flow: Flow) -> Vault | None:
    """Returns the request's vault if there is anything in it to restore."""
    state = flow.state.get(RedactionState)
    return state.vault if state and state.vault and state.vault.values else None


async def vault_of(flow: Flow, detectors: Detectors) -> Vault:
    state = flow.state[RedactionState]
    state.vault = state.vault or Vault(await detectors.key_for(flow.caller.user))
    return state.vault


def masks_results(flow: Flow, permit: Permit[Request]) -> bool:
    state = flow.state.get(RedactionState)
    return bool(permit.fields or (state and state.vault) or permit.redaction_actions.get("tool_results"))


def incoming_editor(flow: Flow, attempt: Attempt, scanner: Scanner, direction: Direction) -> Editor:
    """Returns the editor for a model's response or a tool's result, which also restores placeholders."""
    actions, names = attempt.permit.redaction_actions.get(direction, {}), flow.facts.names
    known = known_value_detectors(names, actions) if names else ()
    return Editor(scanner, actions, direction, attempt.redactions, known, restored=filled_vault(flow))


class Editors(NamedTuple):
    """The factory of one attempt's editors. Their redactions are counted on that attempt."""

    flow: Flow
    attempt: Attempt
    detectors: Detectors

    async def outgoing(self, direction: Direction, actions: ActionsByKind) -> Editor:
        """Returns the editor for a prompt or for a tool's arguments, which may put in placeholders."""
        vault = await vault_of(self.flow, self.detectors) if "replace" in actions.values() else None
        return Editor(self.detectors.scanner, actions, direction, self.attempt.redactions, vault=vault)

    def fields(self, rules: Iterable[FieldRule]) -> Fields:
        """Returns the editor that takes these fields out, or that only notes them for an observed agent."""
        withheld = self.flow.state[RedactionState].withheld_fields
        return (ObservedFields if self.flow.caller.is_observed else Fields)(rules, withheld)
