"""Checks the upstreams that use OAuth against the rest of the configuration."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from proxy.config.document import Problem
from proxy.config.schema import Config
from proxy.config.values import is_loopback
from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.types.oauth_exchange import OAuthExchangeAuth


def errors(config: Config) -> Iterator[Problem]:
    guarding = {each.served_by(config.models)[0] for each in config.guardrails.values()}
    for name, upstream in config.upstreams.items():
        auth, at = upstream.auth, ("upstreams", name, "auth")
        if auth and auth.is_per_user and (upstream.is_provider or name in guarding):
            yield Problem(at, "a user's own token is for tools; use `oauth_client` for models and guardrails")
        if isinstance(auth, OAuthExchangeAuth) and not config.jwt:
            yield Problem(at, "add a `jwt` section that says how to verify the tokens that are exchanged")
        if (
            isinstance(auth, TokenEndpointAuth)
            and auth.is_entra
            and not (auth.scope or auth.audience or auth.resource)
        ):
            yield Problem(at, "Entra ID needs a `scope`, such as api://orders/.default, or an `audience`")


def warnings(config: Config) -> Iterator[Problem]:
    for name, upstream in config.upstreams.items():
        if isinstance(auth := upstream.auth, TokenEndpointAuth):
            url = urlsplit(auth.token_url)
            if url.scheme == "http" and not is_loopback(url.hostname or ""):
                at = ("upstreams", name, "auth", "token_url")
                yield Problem(
                    at, "the client's secret and the tokens cross the network unencrypted; use https://"
                )
