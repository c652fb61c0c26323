"""Prepares text for an outside classifier, which must get no more than a model would."""

from functools import partial
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from proxy.core.attempt import Attempt
from proxy.core.feature import ResultBody
from proxy.core.flow import Flow
from proxy.detection.editor import ActionsByKind, Editor
from proxy.detection.fields import Fields
from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import Scanner
from proxy.detection.vault import Vault
from proxy.features.redaction.detectors import Detectors
from proxy.features.redaction.scanning import learn_names
from proxy.features.redaction.tool_results import contents_of_message, message_without
from proxy.reporting.scrubbing import known_value_detectors
from proxy.threads.offload import run_in_thread


async def editor_for(flow: Flow, detectors: Detectors, actions: ActionsByKind, unscanned: Any) -> Editor:
    """Returns an editor with counts and a vault of its own, so that it leaves the request as it is."""
    if unscanned and detectors.analyzes_any(actions):
        scan = ScanResult(Scanner(()), keeps_texts=True)
        await run_in_thread(len(json_text.dump(unscanned)), partial(scan.read, unscanned))
        await learn_names(flow, detectors, scan.texts or ())
    values = flow.facts.known_values if actions else {}
    known = await run_in_thread(sum(map(len, values)), partial(known_value_detectors, values, actions))
    vault = Vault(await detectors.key_for(flow.caller.user)) if "replace" in actions.values() else None
    return Editor(detectors.scanner, actions, "to_upstream", known=known, vault=vault)


def contents_of(attempt: Attempt, body: ResultBody) -> list[Any]:
    """Returns the parts of a result, without its protected fields. Raises Malformed if one cannot be read."""
    rules, content = attempt.permit.fields, body.content
    fields = Fields(rules, set())
    if not body.is_mcp:
        if (text := fields.of_text(content) if rules else content) is None:
            raise Malformed("it names a protected field, and is not JSON")
        return [text]
    message = message_without(fields, content, is_strict=True) if rules else content
    return [
        value if label in ("", "text") else {label: value}
        for part in contents_of_message(message, is_strict=True)
        for label, value in part.items()
        if isinstance(value, str | dict | list)
    ]
