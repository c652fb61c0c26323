"""The secrets that let a caller in: agents' keys, the admin token and the secret of users' tokens."""

import secrets

from pydantic import SecretStr

from proxy.config.document import Location
from proxy.config.schema import Config

ADMIN_TOKEN: Location = ("admin", "token")
JWT_SECRET: Location = ("jwt", "secret")
_KNOWN_TO_NOBODY = {ADMIN_TOKEN: secrets.token_hex(32), JWT_SECRET: secrets.token_hex(32)}


def is_credential(at: Location) -> bool:
    """Returns whether the key at this place in the file holds a credential."""
    return at in _KNOWN_TO_NOBODY or (len(at) == 3 and at[::2] == ("agents", "key"))


def of(config: Config) -> dict[Location, str]:
    """Returns each credential that is set."""
    given: dict[Location, SecretStr | None] = {ADMIN_TOKEN: config.admin.token}
    given[JWT_SECRET] = config.jwt.secret if config.jwt else None
    given |= {("agents", name, "key"): agent.key for name, agent in config.agents.items()}
    return {at: secret.get_secret_value() for at, secret in given.items() if secret}


def when_revoked(at: Location) -> str | None:
    """Returns what takes the place of a revoked credential.

    An agent is left without a key. The other two become a value that nobody knows, since unsetting them
    would also turn off the guards that need an approver or a token.
    """
    return _KNOWN_TO_NOBODY.get(at)


def replaced(config: Config, at: Location, value: str | None) -> Config:
    """Returns the configuration with another value for one credential."""
    update = {str(at[-1]): SecretStr(value) if value else None}
    if at[0] == "agents":
        agent = config.agents[str(at[1])].model_copy(update=update)
        return config.model_copy(update={"agents": config.agents | {str(at[1]): agent}})
    return config.model_copy(update={str(at[0]): getattr(config, str(at[0])).model_copy(update=update)})
