"""The editor for each direction of a call."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from adapters.errors import TooLarge
from proxy.call import Call
from proxy.detection import linear
from proxy.detection.editor import Editor, Treatments
from proxy.detection.fields import FieldRule, Fields, NotedFields
from proxy.detection.kinds import REVERSIBLE, Direction
from proxy.detection.patterns import KnownValues
from proxy.detection.values import edit_value
from proxy.detection.vault import Vault


def known(values: Mapping[str, str], kinds: Treatments | None = None) -> list[KnownValues]:
    wanted = {value: kind for value, kind in values.items() if kinds is None or kind in kinds}
    try:
        return [KnownValues(wanted)] if wanted else []
    except linear.BadPattern:
        raise TooLarge("it holds more names than can be searched for") from None


def text_scrubber(call: Call) -> Callable[[str], str]:
    """For what is recorded of a call, which may repeat a value without the words by which it was found."""
    return call.runtime.scrubber.knowing(known(call.known_values)).text


def incoming(call: Call, direction: Direction) -> Editor:
    """For an answer or a result."""
    treatments, vault = call.treatments.get(direction, {}), call.vault
    names = known(call.names, treatments) if call.names else ()
    restored = vault if vault and vault.values else None
    return Editor(call.protection.scanner, treatments, direction, call.tally, names, restored=restored)


def fields(call: Call, rules: Iterable[FieldRule]) -> Fields:
    return (NotedFields if call.is_observed else Fields)(rules, call.withheld_fields)


def restored(call: Call, value: Any) -> Any:
    if not (call.vault and call.vault.values):
        return value
    return edit_value(value, Editor(call.protection.scanner, {}, restored=call.vault), with_numbers=False)


async def outgoing(call: Call, direction: Direction, treatments: Treatments) -> Editor:
    assert direction in REVERSIBLE
    vault = await vault_of(call) if "replace" in treatments.values() else None
    return Editor(call.protection.scanner, treatments, direction, call.tally, vault=vault)


async def vault_of(call: Call) -> Vault:
    call.vault = call.vault or Vault(await call.protection.key_for(call.user))
    return call.vault


def needs_analyzer(call: Call, direction: Direction) -> bool:
    kinds = call.protection.analyzed_kinds
    return bool(kinds) and not kinds.isdisjoint(call.treatments.get(direction, ()))
