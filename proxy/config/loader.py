"""Loads and checks a configuration, whole or in part, from a file or from the built-in defaults."""

import os
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from proxy import discovery
from proxy.config import built_ins, credentials
from proxy.config.document import ConfigError, Document, LiteralDocument, Location, Problem
from proxy.config.providers import PROVIDERS
from proxy.config.schema import SECRET_KEYS, Config, Upstream
from proxy.config.section import Section
from proxy.config.sections.audit import Audit
from proxy.config.sections.identity import KEY_PREFIX
from proxy.config.sections.pins import Pins
from proxy.config.sections.server import Admin
from proxy.config.sections.state import State
from proxy.config.validation import audit_checks, checks, name_rules, state_checks
from proxy.config.validation.advice import problems_in
from proxy.config.values import Address, parse_address
from proxy.config.variables import FILE, FilesRead, Unusable, Variables

DEFAULT_FILE = Path("sidegate.yaml")
OVERRIDES = "SIDEGATE_OVERRIDES"
STATE_KEY_VARIABLES = ("SIDEGATE_STATE_KEY", "SIDEGATE_SECOND_STATE_KEY")
_MADE_UP_URLS = {"sql": "sqlite:///unset.db", "queue": "redis://unset.invalid"}
_UNGUESSABLE = os.urandom(16).hex()
"""The random part of each made-up secret.

A sidecar that replays still has open ports, where a made-up token must not be guessed.
"""


@dataclass(frozen=True)
class Source:
    """The source of a configuration, with the command line's overrides."""

    file: Path | None
    environ: Mapping[str, str] = field(repr=False)
    agent: str | None = None
    listen: str | None = None
    admin_listen: str | None = None
    content: bytes | None = field(default=None, repr=False)
    """The text to load in place of what the file holds."""
    keeps_its_policy: bool = False
    """Whether the overrides file is ignored for `policy`."""
    files_read: FilesRead | None = field(default=None, repr=False)
    """A table that a load fills with the other files that it reads, even if the load fails."""
    needs_no_secrets: bool = False
    """Whether a secret or an address that is not set is made up, because no upstream will be called."""
    amend: Callable[[Config], Config] | None = field(default=None, repr=False)
    """A function that changes the configuration after every check has passed."""

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent if self.file else Path.cwd()

    def without_variables(self, names: Collection[str]) -> "Source":
        return replace(self, environ={key: value for key, value in self.environ.items() if key not in names})


@dataclass(frozen=True)
class Loaded:
    """A checked configuration, with the document that it came from and its warnings."""

    config: Config
    document: Document
    warnings: list[str]
    credential_templates: dict[Location, list[str]] = field(repr=False)
    """Each credential as it is written in the file, even one whose own file is missing."""
    superseded_variables: list[str]
    """The variables whose credential came from a file.

    The environment's value must not take over once that file is deleted.
    """

    def key_variables(self) -> list[str]:
        """Returns each environment variable that a provider's key was read from."""
        read = (names for at, names in self.document.variables.items() if at[-1] == "api_key")
        return [name for names in read for name in names if not name.startswith(FILE)]

    def secret_variables(self) -> dict[str, Location]:
        """Returns each environment variable that a secret was read from, with the secret's place."""
        read = self.document.variables.items()
        return {name: at for at, names in read if _is_secret(at) for name in names}


def _is_secret(at: Location) -> bool:
    return (
        at[-1] in SECRET_KEYS
        or credentials.is_credential(at)
        or at[:2] in (("audit", "previous_keys"), ("state", "key"))
    )


def load(source: Source) -> Loaded:
    """Returns the checked configuration, with its built-in tools. Raises ConfigError."""
    if source.needs_no_secrets:
        return load_for_review(replace(source, needs_no_secrets=False))
    given = variables_of(source)
    document = _document(source, given)
    _add_default_state_keys(document, given)
    revoked = _revoke_missing_credentials(document, given)
    overrides = {"default_agent": source.agent, "listen": source.listen}
    values = document.values | {key: value for key, value in overrides.items() if value}
    if source.admin_listen and isinstance(admin := values.get("admin") or {}, dict):
        values["admin"] = admin | {"listen": source.admin_listen}
    config = _validate(values, document, source)
    if problems := list(built_ins.clashes(config)):
        raise document.error(problems)
    if built_ins.tools_of(config):
        config = _validate(built_ins.added_to(values, config), document, source)
    if problems := [*name_rules.blank_switches(document.blanks), *checks.errors(config)]:
        raise document.error(problems)
    config = _with_pins(config, source, given)
    warnings = [document.describe(each) for each in (*revoked, *document.warnings, *checks.warnings(config))]
    names = [
        name for at, read in document.variables.items() if credentials.is_credential(at) for name in read
    ]
    return Loaded(
        source.amend(config) if source.amend else config,
        document,
        warnings,
        credentials.as_written(config, document),
        list(filter(given.is_read_from_a_file, names)),
    )


def _with_pins(config: Config, source: Source, given: Variables) -> Config:
    """Returns the configuration with the pin file that it names, or that lies beside it."""
    pins, path = config.pins, config.pins.path_in(source.folder)
    if not pins.enabled or not (pins.file or any(each.kind == "mcp" for each in config.upstreams.values())):
        return config
    given.watch(path)
    if not (pins.file or os.path.lexists(path)):
        return config
    from proxy.config import pin_file

    return config.model_copy(update={"pins": pins.with_loaded(pin_file.read(path))})


def _add_default_state_keys(document: Document, given: Variables) -> None:
    """Takes `state.key` from its own variables, unless the file writes it.

    They are read here and not named in a pod's overrides, which a pod of an earlier release must still load.
    """
    state = document.values.get("state") or {}
    if isinstance(state, dict) and "key" not in state:
        defaults = {"state": {"key": [f"${{{name}:-}}" for name in STATE_KEY_VARIABLES]}}
        keys = Document(f"({' or '.join(STATE_KEY_VARIABLES)})", orjson.dumps(defaults), given)
        if any(keys.values["state"]["key"]):
            document.override_with(keys)


def _revoke_missing_credentials(document: Document, given: Variables) -> list[Problem]:
    """Revokes each credential whose file is missing or empty, and returns a warning for each.

    That holds at start too, so that a sidecar can restart after a revocation. Raises for any other value
    that is not set.
    """
    revoked = [
        each
        for each in document.unset
        if credentials.is_credential(each.location)
        and any(map(given.can_be_a_file, document.variables[each.location]))
    ]
    if others := [each for each in document.unset if each not in revoked]:
        raise document.error(others)
    for at, _ in revoked:
        section: Any = document.values
        for step in at[:-1]:
            section = section[step]
        section[at[-1]] = credentials.when_revoked(at)
    return [Problem(at, f"it is revoked, and lets nobody in: {why}") for at, why in revoked]


def load_for_review(source: Source) -> Loaded:
    """Loads a configuration with made-up values for the secrets and addresses that are not set.

    This is for a command that calls no upstream, and may run where those variables are missing.
    """
    document, made_up = _document(source), dict[str, str]()
    of_features = dict(ChainMap(*discovery.members("config", "MADE_UP_VALUES")))
    for at, _ in document.unset:
        is_address = at[0] == "upstreams" and at[2:] == ("url",)
        if is_address and (document.values["upstreams"][at[1]]["url"] or "/").startswith("/"):
            value = _MADE_UP_URLS.get(
                str(document.values["upstreams"][at[1]].get("kind")), "http://unset.invalid"
            )
        elif at in of_features:
            value = of_features[at]
        elif at[-1] == "redis":
            value = "redis://unset.invalid"
        elif (_is_secret(at) and at[0] != "policy") or at[::2] == ("upstreams", "environment"):
            value = f"{KEY_PREFIX}made-up-{_UNGUESSABLE}-{len(made_up)}"
        else:
            continue
        made_up |= {name: value for name in document.variables[at] if not source.environ.get(name)}
    return load(replace(source, environ={**source.environ, **made_up}))


def load_candidate(source: Source, file: Path) -> Loaded:
    """Loads the shadow candidate, the file that `policy.shadow` names."""
    return load_for_review(replace(source, file=file, keeps_its_policy=True))


def content_of(source: Source) -> bytes:
    """Returns the bytes of the configuration file, or of the built-in configuration if there is no file."""
    if source.content is not None:
        return source.content
    try:
        return source.file.read_bytes() if source.file else orjson.dumps(_built_in(source))
    except OSError as error:
        raise ConfigError(f"{source.file}: {error.strerror}; `sidegate init` writes a starter file") from None


def audit_dir(source: Source) -> Path:
    """Returns the folder of the audit log, without needing the secrets that serving does."""
    return _part(source, [("audit", "dir"), ("state", "dir")]).audit_dir


class AuditKeys(NamedTuple):
    """The keys that sign the audit log, as far as they are set."""

    settings: Audit
    unset: list[str]
    """The variables that `audit.key` reads, and that are not set."""


def audit_keys(source: Source) -> AuditKeys:
    """Returns the audit log's keys that are set, since a log can be verified in part without the others."""
    document = _document(source)
    unset = {at for at, _ in document.unset}
    given = document.values.get("audit")
    wanted = ("key", "previous_keys", "retention")
    values = {key: given[key] for key in wanted if key in given} if isinstance(given, dict) else {}
    if isinstance(previous := values.get("previous_keys"), list):
        kept = [each for i, each in enumerate(previous) if ("audit", "previous_keys", i) not in unset]
        values["previous_keys"] = kept
    values = {key: value for key, value in values.items() if ("audit", key) not in unset}
    missing = document.variables[("audit", "key")] if ("audit", "key") in unset else []
    return AuditKeys(_validate({"audit": values}, document, source).audit, missing)


def audit_redis(source: Source) -> State | None:
    """Returns the settings of the Redis that holds the audit log's stream and heads, if there is one."""
    return _with_audit_redis(source, [("audit", "stream")]).audit_redis


def collecting(source: Source) -> Config:
    """Returns a configuration with only what the collector needs: `audit`, and the Redis of its stream."""
    return _with_audit_redis(source, [("state", "dir"), *(("audit", key) for key in Audit.model_fields)])


def _with_audit_redis(source: Source, keys: list[tuple[str, str]]) -> Config:
    document = _document(source)
    audit = document.values.get("audit")
    stream = audit.get("stream") if isinstance(audit, dict) else None
    has_own = isinstance(stream, dict) and stream.get("redis") is not None
    shared = ("namespace", "timeout", *(() if has_own else ("redis", "tls", "sentinel_password")))
    config = _part(source, [*keys, *(("state", key) for key in shared)])
    if problems := [*state_checks.errors(config.state), *audit_checks.errors(config)]:
        raise document.error(problems)
    return config


def admin(source: Source, *, with_token: bool) -> Admin:
    """Returns the admin port's address, and its token if asked, without needing any other secret."""
    return _part(source, [("admin", "listen"), *[("admin", "token")] * with_token]).admin


def upstream(source: Source, name: str) -> Upstream | None:
    """Returns one upstream's settings, without needing the secrets of the others."""
    return _part(source, [("upstreams", name)]).upstreams.get(name)


def pins(source: Source) -> Pins:
    """Returns the keys under `pins`, without reading the pin file."""
    return _part(source, [("pins", key) for key in Pins.model_fields]).pins


def mcp_upstreams(source: Source) -> list[str]:
    """Returns the name of each MCP upstream, without needing any secret."""
    given = _document(source).values.get("upstreams")
    each_one = given.items() if isinstance(given, dict) else ()
    return [name for name, each in each_one if isinstance(each, dict) and each.get("kind") == "mcp"]


def state_with(source: Source, section: str, model: type[Section]) -> Config:
    """Returns a configuration with only `state` and one other section, for a command that reads a store."""
    keys = [(name, key) for name, each in (("state", State), (section, model)) for key in each.model_fields]
    keys.remove(("state", "key"))  # No such command reads what is encrypted.
    config = _part(source, keys)
    if problems := list(state_checks.errors(config.state)):
        raise _document(source).error(problems)
    return config


def _part(source: Source, keys: list[tuple[str, str]]) -> Config:
    """Returns a configuration with only these (section, key) pairs, so that no other variable need be set."""
    document = _document(source)
    if unset := [each for each in document.unset if each.location[:2] in keys]:
        raise document.error(unset)
    values: dict[str, dict[str, Any]] = {}
    for section, key in keys:
        if isinstance(given := document.values.get(section), dict) and key in given:
            values.setdefault(section, {})[key] = given[key]
    return _validate(values, document, source)


def as_written(source: Source) -> dict[str, Any]:
    """Returns the file's values with its overrides, unchecked and with no variable read."""
    return _document(source, kind=LiteralDocument).values


def variables_of(source: Source) -> Variables:
    """Returns what `${...}` reads for this source."""
    return Variables(source.environ, source.folder, {} if source.files_read is None else source.files_read)


def _document(source: Source, given: Variables | None = None, kind: type[Document] = Document) -> Document:
    given = given or variables_of(source)
    document = kind(str(source.file or "(built-in configuration)"), content_of(source), given)
    if name := source.environ.get(OVERRIDES):
        try:
            content = given.read(Path(name))
        except Unusable as error:
            raise ConfigError(error) from None
        if content is None:
            raise ConfigError(f"{name}, which {OVERRIDES} names, cannot be read")
        overrides = kind(name, content, given)
        if source.keeps_its_policy:
            overrides.values.pop("policy", None)
        document.override_with(overrides)
    return document


def _built_in(source: Source) -> dict[str, Any]:
    """Returns the configuration that applies without a file: three providers and one unrestricted agent."""
    own: Address = parse_address(source.listen) if source.listen else Config.model_fields["listen"].default
    upstreams = {}
    for kind, provider in PROVIDERS.items():
        # A shell that was set up for the product already points at the sidecar.
        url = provider.url_setting(source.environ, lambda given: checks.points_at(given, own))
        key = next(filter(source.environ.get, provider.key_variables), provider.key_variables[0])
        upstreams[kind] = {
            "kind": kind,
            "url": url,
            "api_key": f"${{{key}:-}}",
        }
    agent = source.agent or "default"
    return {
        "default_agent": agent,
        "admin": {"token": "${SIDEGATE_ADMIN_TOKEN:-}"},
        "upstreams": upstreams,
        "agents": {agent: {"models": ["*"], "tools": ["*"]}},
    }


def _validate(values: dict[str, Any], document: Document, source: Source) -> Config:
    try:
        return Config.model_validate(values, context={"folder": source.folder})
    except ValidationError as error:
        raise document.error(problems_in(error)) from None
