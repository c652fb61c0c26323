"""Decides where a link leads, and how the person who opens it is shown to be the user whom it is for."""

from typing import Literal

from proxy.config.schema import Config
from proxy.core.context import BuildContext
from proxy.features.connections.links import Link

Proof = Literal["sign_in", "loopback", "code"]


def base_url(context: BuildContext) -> str:
    """Returns the sidecar's URL for browsers. No header has a say, since codes are sent to this URL."""
    return context.config.public_url or context.host.local_url or context.config.listen.local_url


def proof_for(config: Config, link: Link) -> Proof:
    if link.signs_in_as:
        return "sign_in" if config.connections.sign_in else "code"
    # Only a browser on this host can finish, and the configuration knows no other person who could have it.
    is_alone = list(config.users) == [link.owner.user] and link.owner.agent == config.default_agent
    return "loopback" if is_alone and config.public_url is None else "code"
