"""Builds the environment of a command that runs beside a sidecar: its addresses, and none of its secrets."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from proxy.config.loader import Loaded, Source
from proxy.config.providers import (
    AWS_KEYS,
    BEDROCK_KEY_VARIABLE,
    CLIENTS,
    PLACEHOLDER_KEY,
    Provider,
    default_variables,
    serves,
)
from proxy.config.schema import Config
from proxy.server.sidecar import Sidecar

log = logging.getLogger(__name__)

_ALTERNATIVE_KEYS = ({"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}, {"GOOGLE_API_KEY", "GEMINI_API_KEY"})
"""The pairs of key variables of which only one is set, because clients warn when both are."""
_AWS_IDENTITY = re.compile("AWS_(ACCESS_KEY_ID|PROFILE|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_.*)")


def environment_for(sidecar: Sidecar, source: Source) -> dict[str, str]:
    mounted = [name for name, each in sidecar.generation.plan.upstreams.items() if each.settings.is_mounted]
    return child_environment(
        source.environ, sidecar.loaded, {name: sidecar.base_url_of(name) for name in mounted}
    )


def command_for(sidecar: Sidecar, command: list[str]) -> list[str]:
    """Returns the command, with the base URL as an argument for Codex, which reads it from no variable."""
    upstream = default_upstream_for(sidecar.generation.config, "openai")
    if Path(command[0]).name != "codex" or upstream is None:
        return command
    return [command[0], "-c", f'openai_base_url="{sidecar.base_url_of(upstream)}"', *command[1:]]


def child_environment(
    environ: Mapping[str, str], loaded: Loaded, base_urls: dict[str, str]
) -> dict[str, str]:
    """Returns `environ` without the configuration's secrets, and with the upstreams' new base URLs."""
    config = loaded.config
    auths = [each.auth for each in config.upstreams.values() if each.auth]
    of_clouds = {name for auth in auths for name in auth.secret_variables}
    secret_variables, secrets = {*loaded.secret_variables(), *of_clouds}, config.secrets()
    child = {
        name: value
        for name, value in environ.items()
        if name not in secret_variables and not any(_holds(value, secret) for secret in secrets)
    }

    agent = config.agents.get(config.default_agent or "")
    key = agent.key_values[0] if agent and agent.key else PLACEHOLDER_KEY
    child |= dict.fromkeys(loaded.key_variables(), key)
    urls: dict[str, str] = {}
    for kind, provider in CLIENTS.items():
        if upstream := default_upstream_for(config, kind):
            urls |= provider.urls_for(base_urls[upstream])
            if config.upstreams[upstream].takes_callers_key:
                continue  # The command's own key or login is the one to use.
            for name in (*provider.key_variables, *provider.login_variables):
                child.pop(name, None)
            child |= dict.fromkeys(_key_variables(provider, environ), key)
        elif exposed := [name for name in provider.key_variables if child.get(name) not in (None, key)]:
            log.warning(
                "No upstream takes the place of %s, so the command can use %s directly.", kind, exposed[0]
            )
    urls |= {upstream.env: base_urls[name] for name, upstream in config.upstreams.items() if upstream.env}
    defaults = default_variables(urls)
    if AWS_KEYS[0] in defaults:
        child.pop(BEDROCK_KEY_VARIABLE, None)
        if AWS_KEYS[0] not in of_clouds and _has_aws_identity(child):
            defaults = {name: value for name, value in defaults.items() if name not in AWS_KEYS}
    child |= urls | {name: value for name, value in defaults.items() if not child.get(name)}

    # Some clients on Node send plain HTTP through HTTPS_PROXY too.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in child):
        exempt = child.get("no_proxy") or child.get("NO_PROXY")
        if exempt != "*":
            child["no_proxy"] = child["NO_PROXY"] = ",".join(
                filter(None, [exempt, "127.0.0.1,localhost,::1"])
            )
    return child


def _has_aws_identity(environ: Mapping[str, str]) -> bool:
    """Returns whether the command has AWS credentials of its own, which it may need for other services."""
    file = Path(environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")).expanduser()
    return any(map(_AWS_IDENTITY.fullmatch, environ)) or file.is_file()


def _key_variables(provider: Provider, environ: Mapping[str, str]) -> set[str]:
    """Returns the key variables that the user set, and those that a client would otherwise miss."""
    given = set(filter(environ.get, provider.key_variables))
    covered = {name for pair in _ALTERNATIVE_KEYS if pair & given for name in pair}
    return given | (set(provider.required_keys) - covered)


def _holds(value: str, secret: str) -> bool:
    """Returns whether a variable's value reveals the secret.

    A short secret must be the whole value, since a "key" such as `lm-studio` may by chance be part of PATH. A
    very short one never counts, since it may be all of USER.
    """
    return secret in value if len(secret) >= 20 else len(secret) >= 8 and secret == value.strip()


def default_upstream_for(config: Config, kind: str) -> str | None:
    """Returns the upstream that an SDK of this kind reaches when the product names no base URL."""
    variable = CLIENTS[kind].url_variable
    claimed = [name for name, upstream in config.upstreams.items() if upstream.env == variable]
    of_kind = [
        name
        for name, each in config.upstreams.items()
        if serves(kind, name, each.kind, each.url, each.auth.type if each.auth else None)
    ]
    unclaimed = [name for name in of_kind if not config.upstreams[name].env]
    return next(iter(claimed + [name for name in of_kind if name == kind] + unclaimed), None)
