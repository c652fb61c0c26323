"""Checks that browsers can reach the sidecar, and that each upstream with `oauth_user` can be connected."""

from collections.abc import Iterator

from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Upstream
from proxy.config.validation.name_rules import Rule
from proxy.config.validation.tool_checks import remote_name_of
from proxy.config.values import is_loopback
from proxy.features.connections.config import Connections
from proxy.tools.connect_tool import CONNECT_TOOL
from proxy.upstream.auth.types.oauth_user import UserAuth, on_tls

NAME_RULES = {Connections: {"return_urls": Rule(spelling.NAME, fails_closed=True)}}
_OWN_PATHS = ("oauth", "connections")
_LONGEST_LINK = 86400.0


def _connected_upstreams(config: Config) -> dict[str, Upstream]:
    return {name: each for name, each in config.upstreams.items() if isinstance(each.auth, UserAuth)}


def errors(config: Config) -> Iterator[Problem]:
    settings, upstreams = config.connections, _connected_upstreams(config)
    if settings.sign_in and not config.jwt:
        yield Problem(("connections", "sign_in"), "add a `jwt` section, whose issuer signs browsers in")
    elif settings.sign_in and config.jwt:
        yield from _off_tls(config.jwt.issuer, ("jwt", "issuer"))
    if settings.link_lifetime > _LONGEST_LINK:
        yield Problem(("connections", "link_lifetime"), "write at most 1d")
    for agent, url in settings.return_urls.items():
        if agent not in config.agents:
            yield Problem(("connections", "return_urls", agent), "there is no such agent")
        yield from _off_tls(url, ("connections", "return_urls", agent))
    if not upstreams:
        return
    if config.public_url:
        yield from _off_tls(config.public_url, ("public_url",))
    elif not is_loopback(config.listen.host):
        at = ("upstreams", next(iter(upstreams)), "auth")
        yield Problem(at, "set `public_url` to the URL at which users' browsers reach `listen`")
    for name in [each for each in _OWN_PATHS if each in config.upstreams]:
        yield Problem(
            ("upstreams", name), f"with `oauth_user`, /{name} is Sidegate's own; choose another name"
        )
    for name, upstream in upstreams.items():
        assert isinstance(upstream.auth, UserAuth)
        if upstream.kind != "mcp" and not (upstream.auth.issuer or upstream.auth.token_url):
            advice = "add `authorization_url`, `token_url` and `client_id`, or an `issuer` to discover them"
            yield Problem(("upstreams", name, "auth"), advice)
    for key, tool in config.tools.items():
        server, _, own_name = key.partition("@")[0].partition(".")
        is_remote = tool.upstream in upstreams and remote_name_of(key, tool) == CONNECT_TOOL
        if is_remote or (server in upstreams and own_name == CONNECT_TOOL):
            yield Problem(("tools", key), "a built-in tool has this name; choose another")


def warnings(config: Config) -> Iterator[Problem]:
    names_users = config.jwt or any(each.trust_user for each in config.agents.values())
    for name in () if names_users else _connected_upstreams(config):
        advice = "no configured agent has a user who could connect; add `jwt`, or an agent's `trust_user`"
        yield Problem(("upstreams", name, "auth"), advice)


def _off_tls(url: str, at: Location) -> Iterator[Problem]:
    try:
        on_tls(url)
    except ValueError as error:
        yield Problem(at, str(error))
