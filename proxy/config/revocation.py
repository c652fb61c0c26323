"""Keeps credentials current while a bad change is ignored, so that no error elsewhere delays a revocation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from proxy.config import credentials, loader
from proxy.config.document import ConfigError, Location, expanded
from proxy.config.loader import Loaded, Source
from proxy.config.validation import checks
from proxy.config.variables import Variables


def with_current_credentials(last_good: Loaded, source: Source) -> Loaded:
    """Returns the last good configuration, with each credential as its file now has it.

    A credential that the rejected change removes or replaces is revoked too. Its replacement waits for a
    valid change, since it may have been meant for narrower grants than those in force.
    """
    given = loader.variables_of(source)
    templates = _still_written(last_good, source, given)
    config = last_good.config
    before = credentials.by_setting(config)
    now = {
        at: [value for each in texts if (value := expanded(each, given))] for at, texts in templates.items()
    }
    changed = [at for at in before | now if before.get(at, []) != now.get(at, [])]
    kept = {at: [each for each in before.get(at, []) if each in now.get(at, [])] for at in changed}
    for at in changed:  # All are revoked first, so that two agents can exchange their keys.
        config = credentials.replaced(config, at, kept[at])
    for at in changed:
        for value in [each for each in now.get(at, []) if each not in kept[at]]:
            candidate = credentials.replaced(config, at, [*kept[at], value])
            if value.isprintable() and not any(checks.credential_errors(candidate)):  # As a load checks.
                config = candidate
                kept[at].append(value)
    return replace(last_good, config=config, credential_templates=templates)


def _still_written(last_good: Loaded, source: Source, given: Variables) -> dict[Location, list[str]]:
    """Returns the templates of the credentials that the rejected file does not take away."""
    templates, in_force = last_good.credential_templates, credentials.by_setting(last_good.config)
    try:
        values = loader.as_written(source)
    except ConfigError:
        return templates
    if not isinstance(values.get("agents"), dict):  # The file is cut short, or is some other file.
        return templates
    everything = "\n".join(_texts_in(values))
    kept = {}
    for at, before in templates.items():
        written = credentials.value_at(values, at)
        if isinstance(written, str | list):
            # A list that has lost its brackets or a comma is a typo, and not a revocation.
            texts = [each for text in _texts_in(written) for each in (text, *re.split(r"[\s,，]+", text))]
            kept[at] = [
                each
                for each in dict.fromkeys(texts)
                if each in before or expanded(each, given) in in_force.get(at, ())
            ]
        else:  # So is a misspelt or misplaced `key`.
            kept[at] = [x for x in before if re.search(rf"(?<![\w-]){re.escape(x)}(?![\w-])", everything)]
    return kept


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts_in(each)
