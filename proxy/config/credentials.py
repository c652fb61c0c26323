"""The secrets that let a caller in: agents' keys, the admin token and the secret of users' tokens."""

import secrets
from collections.abc import Sequence
from typing import Any

from pydantic import SecretStr

from proxy.config.document import Document, Location
from proxy.config.schema import Config

ADMIN_TOKEN: Location = ("admin", "token")
JWT_SECRET: Location = ("jwt", "secret")
_KNOWN_TO_NOBODY = {ADMIN_TOKEN: secrets.token_hex(32), JWT_SECRET: secrets.token_hex(32)}


def is_credential(at: Location) -> bool:
    """Returns whether this place in the file holds a credential, or one of an agent's list of them."""
    return at in _KNOWN_TO_NOBODY or (len(at) in (3, 4) and at[:3:2] == ("agents", "key"))


def by_setting(config: Config) -> dict[Location, list[str]]:
    """Returns the values of each setting that holds a credential. Only an agent's `key` can have several."""
    single = {ADMIN_TOKEN: config.admin.token, JWT_SECRET: config.jwt.secret if config.jwt else None}
    found = {at: [secret.get_secret_value()] for at, secret in single.items() if secret}
    return found | {
        ("agents", name, "key"): each.key_values for name, each in config.agents.items() if each.key
    }


def of(config: Config) -> dict[Location, str]:
    """Returns each credential that is set, by the place that an error about it names."""
    return {
        (*at, position) if len(values) > 1 else at: value
        for at, values in by_setting(config).items()
        for position, value in enumerate(values)
    }


def as_written(config: Config, document: Document) -> dict[Location, list[str]]:
    """Returns the credentials of each setting as the file writes them, with their variables unread."""
    found = {}
    for at in (ADMIN_TOKEN, JWT_SECRET, *(("agents", name, "key") for name in config.agents)):
        value = value_at(document.values, at)
        places = {(*at, i): each for i, each in enumerate(value)} if isinstance(value, list) else {at: value}
        texts = (document.templates.get(place, text) for place, text in places.items())
        if written := [text.strip() for text in texts if isinstance(text, str)]:
            found[at] = written
    return found


def value_at(value: Any, at: Location) -> Any:
    for step in at:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def when_revoked(at: Location) -> str | None:
    """Returns what takes the place of a revoked credential.

    An agent is left without that key. The other two become a value that nobody knows, since unsetting them
    would also turn off the guards that need an approver or a token.
    """
    return _KNOWN_TO_NOBODY.get(at)


def replaced(config: Config, at: Location, values: Sequence[str]) -> Config:
    """Returns the configuration with other values for one setting. Without any, it lets nobody in."""
    if at[0] == "agents":
        agent = config.agents[str(at[1])].model_copy(update={"key": list(map(SecretStr, values))})
        return config.model_copy(update={"agents": config.agents | {str(at[1]): agent}})
    update = {str(at[-1]): SecretStr(values[-1] if values else _KNOWN_TO_NOBODY[at])}
    return config.model_copy(update={str(at[0]): getattr(config, str(at[0])).model_copy(update=update)})
