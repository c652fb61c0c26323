"""Keeps credentials current while a bad change is ignored, so that no error elsewhere delays a revocation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from proxy.config import credentials, loader
from proxy.config.document import ConfigError, Location, expanded
from proxy.config.loader import Loaded, Source
from proxy.config.schema import Config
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
    before = credentials.of(config)
    now = {at: expanded(template, given) for at, template in templates.items()}
    changed = [at for at in before | now if before.get(at) != now.get(at)]
    for at in changed:  # All are revoked first, so that two agents can exchange their keys.
        config = credentials.replaced(config, at, credentials.when_revoked(at))
    for at in changed:
        if value := now.get(at):
            config = _accepting(config, at, value)
    return replace(last_good, config=config, credential_templates=templates)


def _accepting(config: Config, at: Location, value: str) -> Config:
    """Returns the configuration with the new value, or as it is if a load would refuse that value."""
    candidate = credentials.replaced(config, at, value)
    return candidate if value.isprintable() and not any(checks.credential_errors(candidate)) else config


def _still_written(last_good: Loaded, source: Source, given: Variables) -> dict[Location, str]:
    """Returns the templates of the credentials that the rejected file does not take away."""
    templates, in_force = last_good.credential_templates, credentials.of(last_good.config)
    try:
        values = loader.as_written(source)
    except ConfigError:
        return templates
    if not isinstance(values.get("agents"), dict):  # The file is cut short, or is some other file.
        return templates
    everything = "\n".join(_texts_in(values))
    kept = {}
    for at, template in templates.items():
        written = _text_at(values, at)
        if written is None:  # A misspelt or misplaced `key` is a typo, and not a revocation.
            if re.search(rf"(?<![\w-]){re.escape(template)}(?![\w-])", everything):
                kept[at] = template
        elif written == template or (at in in_force and expanded(written, given) == in_force[at]):
            kept[at] = written
    return kept


def _text_at(value: Any, at: Location) -> str | None:
    for step in at:
        value = value.get(step) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts_in(each)
