"""Finds the agent from its key, or from the lack of one."""

import hashlib
import re
from functools import lru_cache

from multidict import CIMultiDictProxy

from proxy.config.schema import Config
from proxy.config.sections.identity import KEY_PREFIX
from proxy.config.values import is_loopback
from proxy.detection import issued_keys
from proxy.errors import ProxyError
from proxy.identity.issued_key import IssuedKey, key_refusal

_ACCESS_KEY_ID = r"[ ,]Credential=([^\s,]+?)/\d{8}/"


def sidegate_key_in(value: str) -> str | None:
    """Returns the Sidegate key in a header's value, with or without a scheme such as `Bearer`, or None.

    In a SigV4 signature the key is the access key id. The signature itself proves nothing more.
    """
    credential = value.rstrip().rpartition(" ")[2]
    if value[:5] == "AWS4-" and (signer := re.search(_ACCESS_KEY_ID, value[:1024])):
        credential = signer[1]
    return credential if credential.startswith(KEY_PREFIX) else None


def digest_of(key: str) -> str:
    """Returns the hash by which a key is looked up, so that the timing reveals nothing about the key."""
    return hashlib.blake2s(key.encode(errors="replace")).hexdigest()


class Agents:
    """The configured agents, by their keys."""

    def __init__(self, config: Config) -> None:
        self._default, self._agents = config.default_agent, config.agents
        self._by_digest = {
            digest_of(key): name for name, agent in config.agents.items() for key in agent.key_values
        }

    def identify(self, keys: set[str], headers: CIMultiDictProxy[str], *, on_loopback: bool) -> str:
        """Returns the agent's name, given the request's Sidegate keys. Raises UNAUTHENTICATED.

        The name is empty for a key that may have been issued, which only the store can tell.
        """
        if len(keys) > 1:
            raise ProxyError("UNAUTHENTICATED", "The request carries two different Sidegate keys.")
        if keys:
            if agent := self._by_digest.get(digest_of(key := keys.pop())):
                return agent
            if issued_keys.IN_TEXT.fullmatch(key):
                return ""
            raise unknown_key()

        if self._default is None:
            why = "no `default_agent` is set"
        elif not on_loopback:
            why = "the default agent is served on a loopback address only"
        elif _is_from_a_web_page(headers):
            why = "the default agent is not served to another origin or host name"
        else:
            return self._default
        raise ProxyError(
            "UNAUTHENTICATED", f"Send an agent's key as the API key or in X-Sidegate-Key: {why}."
        )

    def refusal_of(self, key: IssuedKey) -> ProxyError | None:
        """Returns the error for an issued key that this configuration no longer supports."""
        for each in key.lineage():
            if fault := self._fault_of(each):
                return key_refusal(key, each, "KEY_ORPHANED", fault)
        return None

    def _fault_of(self, key: IssuedKey) -> str | None:
        if key.agent not in self._agents:
            return "is for an agent that no longer exists"
        if key.delegator is None:
            return None
        if key.delegator not in self._agents or key.agent not in self._agents[key.delegator].delegates_to:
            return "was delegated by an agent that may no longer do so"
        if key.parent:
            return None
        owner = self._by_digest.get(key.configured_parent) if key.configured_parent else self._default
        return None if owner == key.delegator else "was delegated with a key that is no longer configured"


def unknown_key() -> ProxyError:
    return ProxyError("UNAUTHENTICATED", "This Sidegate key belongs to no agent.")


def _is_from_a_web_page(headers: CIMultiDictProxy[str]) -> bool:
    """Whether a web page may have sent the request, to loopback or to a name that it rebound to loopback."""
    host = headers.get("Host", "localhost")
    return (
        not _names_loopback(host)
        or headers.get("Origin") not in (None, f"http://{host}")
        or headers.get("Sec-Fetch-Site") not in (None, "none", "same-origin")
    )


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    name, colon, port = host.rpartition(":")
    return is_loopback((name if colon and port.isdigit() else host).strip("[]"))
