"""The keys under `connections`: how a user's browser is identified when the user connects an account."""

from proxy.config.section import Section
from proxy.config.values import Duration, Name, Secret, Url


class BrowserSignIn(Section):
    """The keys under `connections.sign_in`: Sidegate's own client at the issuer of `jwt`."""

    client_id: str
    client_secret: Secret | None = None
    scope: str = "openid profile email"


class Connections(Section):
    """The keys under `connections`."""

    link_lifetime: Duration = 600.0
    sign_in: BrowserSignIn | None = None
    return_urls: dict[Name, Url] = {}
