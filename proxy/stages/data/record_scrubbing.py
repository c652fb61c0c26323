"""Masks the large parts of a call's audit record beforehand, since the record is written without waiting."""

from collections.abc import Mapping
from typing import Any

from adapters import json_text
from proxy.call import Call
from proxy.detection.scrubber import Scrubber
from proxy.stages.audit_why import MAX_ARGUMENT_BYTES
from proxy.stages.data import editors
from proxy.threads.offload import IN_A_THREAD_FROM, run_in_thread


def scrubber_of(call: Call) -> Scrubber:
    """Returns the scrubber for the call's record, which has the results of `scrub_ahead`."""
    known = _known_values(call)
    if call.record_scrubber and call.record_scrubber[0] == len(known):  # Values are only ever added.
        return call.record_scrubber[1]
    return call.runtime.scrubber.knowing(editors.known(known)) if known else call.runtime.scrubber


async def scrub_ahead(call: Call, value: Any, size: int) -> None:
    """Masks a value that the record may hold. `size` counts the bytes of the call's earlier ones too."""
    known = _known_values(call)
    size += sum(map(len, known))

    def scrub() -> None:
        call.record_scrubber = len(known), scrubber_of(call).remembering()
        if len(json_text.dump_plain(value)) <= MAX_ARGUMENT_BYTES:
            call.record_scrubber[1].json(value)

    if size >= IN_A_THREAD_FROM:
        await run_in_thread(size, scrub)


def _known_values(call: Call) -> Mapping[str, str]:
    """A model may put a value into arguments without the words by which it was found."""
    return call.known_values if call.model and call.model.proposals else call.names
