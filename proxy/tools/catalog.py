"""The catalog, which finds a tool by any of its names."""

import hashlib
import itertools
import re
from functools import cached_property

from cachetools import TTLCache

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.schemas import json_schema, shared_schemas
from adapters.tools.http_requests import PARAMETER, Layout
from adapters.tools.tool_results import Shape
from proxy.config import schema
from proxy.config.overlay import as_written
from proxy.config.validation.tool_checks import names_of, remote_name_of
from proxy.tools import names, secret_members
from proxy.tools.connect_tool import CONNECT_TOOL, connect_tool_settings
from proxy.tools.near_names import NearNames
from proxy.tools.result_validators import ResultValidator, ResultValidators
from proxy.tools.secret_members import Marks

_WHAT_IS_SENT = ["upstream", "request", "query", "headers", "body", "encoding", "statement", "writes"]
_WHAT_IS_SENT += ["publish", "operation", "remote_name"]
_UNDECLARED = schema.Tool()
_MAX_MISSED = 4096
_SEEK_AGAIN_AFTER = 60.0
_VERSION_SUFFIX = "__v"
_WORD = re.compile(r"[^\W_]+")

Listings = dict[str, dict[str, JsonObject]]
"""The tools that each MCP upstream has listed, each with the schema of its arguments."""


def spelling_for_models(name: str) -> str:
    """Returns the name without dots and @, which providers forbid. It may be too long, or not unique."""
    return name.replace(".", "_").replace("@", _VERSION_SUFFIX)


class Tool:
    """One tool, declared or not, with what is derived from its settings."""

    def __init__(
        self,
        key: str,
        settings: schema.Tool = _UNDECLARED,
        server: schema.Upstream | None = None,
        *,
        is_declared: bool = False,
        shared: JsonObject | None = None,
        results: ResultValidators | None = None,
        connects: bool = False,
    ) -> None:
        self.key = key
        """The tool's name, with `@version` unless it is the default one."""
        self.name, _, version = key.partition("@") if is_declared else (key, "", "")
        self.listed_name = spelling_for_models(key)
        """The name that MCP clients and models are shown. The catalog makes it valid and unique."""
        self.settings = settings
        self.shared = shared or {}
        """The configuration's `schemas`, to which the tool's own may refer."""
        self._results = results
        self.server = server
        self.is_declared = is_declared
        self.version = version or settings.version
        self.connects = connects
        """Whether it is the built-in tool with which a user connects an account at its upstream."""
        is_remote = server and server.kind == "mcp" and not connects
        self.remote_name = remote_name_of(key, settings) if is_remote else None
        self.is_built_in = server is not None and server.kind == "memory"
        request = settings.request
        self.in_path: list[str] = PARAMETER.findall(request.path) if request else []
        is_read = request.method in ("GET", "HEAD", "OPTIONS") if request else bool(settings.statement)
        self.is_idempotent = (
            (is_read and not settings.writes) if settings.idempotent is None else settings.idempotent
        )
        self.is_write = settings.permission != "read_only" and (settings.writes or not is_read)
        """Whether its permission and its method make it a write. A guard should ask `may_write`."""
        self.has_effects = self.is_write or settings.writes or settings.idempotent is False
        """Whether a call may change something, so that it matters whether one that failed has run."""
        self.descriptor: JsonObject = {
            "declared": is_declared,
            "aliases": settings.aliases + [f"{self.name}@{self.version}"] * bool(self.version),
            "permission": settings.permission,
            "roles": settings.roles,
            "context": settings.context,
            "idempotent": self.is_idempotent,
        }
        """The tool in the policy input. That is parsed for every call, so what is not set is left out."""
        rarer = {
            "version": self.version,
            "connects": connects,
            "requires_confirmation": settings.requires_confirmation,
            "bind": settings.bind,
            "untrusted": settings.untrusted,
            "outbound": settings.outbound,
            "data_labels": settings.data_labels,
            "refuse_labels": settings.refuse_labels,
            "result_fields": [
                {"path": path, **each.model_dump()} for path, each in settings.result_fields.items()
            ],
            "resembles": self.remote_name and [self.remote_name],
        }
        self.descriptor |= {name: value for name, value in rarer.items() if value}
        if not settings.enabled:
            self.descriptor["enabled"] = False

    def list_as(self, name: str) -> None:
        """Sets the listed name, and lets `deny_tools` match it."""
        self.listed_name = name
        if name != spelling_for_models(self.key):
            self.descriptor["resembles"] = [*self.descriptor.get("resembles", ()), name]

    @property
    def refused_labels(self) -> list[str]:
        """The data labels that the tool or its upstream refuses."""
        return self.settings.refuse_labels + (self.server.refuse_labels if self.server else [])

    @cached_property
    def is_watched_for_duplicates(self) -> bool:
        """Whether a repeated call is held. Only known writes are, since a search may be a POST too."""
        is_read = self.settings.permission == "read_only" and self.settings.idempotent is None
        return self.is_declared and not self.is_idempotent and not is_read

    @cached_property
    def may_write(self) -> bool:
        """Whether the tool has effects, or is a GET that its descriptor guards like a write."""
        settings = self.settings
        states_a_level = "permission" in settings.model_fields_set or settings.requires_confirmation
        return self.has_effects or (states_a_level and settings.permission != "read_only")

    @cached_property
    def parameters(self) -> JsonObject:
        """The schema as written, and the parameters of the path, which need not be declared."""
        written = shared_schemas.self_contained(self.settings.parameters, self.shared)
        properties = written.get("properties", {})
        if missing := {
            name: {"type": ["string", "number"]} for name in self.in_path if name not in properties
        }:
            is_open = {} if "properties" in written else {"additionalProperties": True}
            return is_open | written | {"properties": missing | properties}
        return written

    @cached_property
    def properties(self) -> JsonObject:
        properties: JsonObject = self.parameters.get("properties", {})
        return properties

    @cached_property
    def marks(self) -> Marks:
        """The names that `sensitive` and `parameters` mark."""
        return secret_members.marks_in(self.settings.parameters, self.shared).with_secret(
            self.settings.sensitive
        )

    @cached_property
    def result_marks(self) -> Marks:
        return secret_members.marks_in(self.settings.returns, self.shared)

    @cached_property
    def validator(self) -> json_schema.Validator | None:
        return (
            json_schema.Validator(json_schema.closed(self.parameters)) if self.settings.parameters else None
        )

    @cached_property
    def result_validator(self) -> ResultValidator | None:
        return self._results.of(self.key) if self._results else None

    @cached_property
    def layout(self) -> Layout:
        own = self.settings
        assert own.request is not None
        return Layout(
            *own.request,
            own.query,
            own.headers,
            own.body,
            own.encoding == "form",
            self.properties,
            own.brackets,
        )

    @cached_property
    def shape(self) -> Shape | None:
        return Shape(**self.settings.answer.model_dump()) if self.settings.answer else None

    @cached_property
    def digest(self) -> str:
        """A hash of what the tool sends and where. An approval holds only while it stays the same."""
        written = as_written(self.settings)
        destination = [re.sub(r"//[^/]*@", "//", self.server.url), self.server.command] if self.server else []
        parts = [destination, [written.get(key) for key in _WHAT_IS_SENT]]
        parts += [self.settings.brackets] if self.settings.brackets else []
        return hashlib.sha256(json_text.dump_plain(parts)).hexdigest()


class Catalog:
    """The declared tools of one configuration, and those that its MCP servers have listed."""

    def __init__(self, config: schema.Config, listings: Listings) -> None:
        self._servers = {name: each for name, each in config.upstreams.items() if each.kind == "mcp"}
        self.has_servers = bool(self._servers)
        self._stems = {server: names.stem_of(server) for server in self._servers}
        self._listings = listings
        self._near = NearNames(config)
        self.missed: TTLCache[tuple[str, str], None] = TTLCache(_MAX_MISSED, _SEEK_AGAIN_AFTER)
        """The agents and names that were lately sought on the servers, and so are not sought again yet."""
        results = ResultValidators({key: own.returns for key, own in config.tools.items()}, config.schemas)
        self.declared = [
            Tool(
                key,
                _with_default(key, config),
                config.upstreams.get(own.upstream or ""),
                is_declared=True,
                shared=config.schemas,
                results=results,
            )
            for key, own in config.tools.items()
        ]
        # Of tools that share an endpoint, the first serves it.
        self.declared.sort(key=lambda tool: (not tool.settings.enabled, tool.key != tool.name))
        self._has_refusals = any(tool.refused_labels for tool in self.declared)
        self._by_name: dict[str, Tool] = {}
        self._by_remote_name: dict[tuple[str | None, str], Tool] = {}
        self._versions: dict[str, list[Tool]] = {}
        for tool in self.declared:
            self._versions.setdefault(tool.name, []).append(tool)
            self._by_name |= dict.fromkeys(names_of(tool.key, tool.settings), tool)
            if tool.remote_name:
                self._by_remote_name.setdefault((tool.settings.upstream, tool.remote_name), tool)
        for tool in [each for each in self.declared if each.version]:
            for name in names_of(f"{tool.name}@{tool.version}", tool.settings):
                self._by_name.setdefault(name, tool)
                self._by_name.setdefault(spelling_for_models(name), tool)
        self._by_digest = {self._with_digest(tool.key): tool for tool in self.declared}
        self._by_words: dict[str, list[Tool]] = {}
        for tool in self.declared:
            plain = spelling_for_models(tool.key)
            is_usable = names.is_accepted(plain) and self._by_name.get(plain) is tool
            tool.list_as(plain if is_usable else self._with_digest(tool.key))
            for name in {*names_of(tool.key, tool.settings), tool.remote_name or tool.key, tool.listed_name}:
                self._by_words.setdefault("_".join(_WORD.findall(name)), []).append(tool)
        self.connect_tools = {
            name: self._add_connect_tool(name, upstream)
            for name, upstream in config.upstreams.items()
            if upstream.auth and upstream.auth.type == "oauth_user"
        }
        """The built-in tool of each upstream that its users must connect, by the upstream's name."""
        self.learn()

    def _add_connect_tool(self, name: str, upstream: schema.Upstream) -> Tool:
        settings = connect_tool_settings(name)
        tool = Tool(f"{name}.{CONNECT_TOOL}", settings, upstream, is_declared=True, connects=True)
        tool.descriptor["serves"] = self.names_on(name)
        plain = spelling_for_models(tool.key)
        is_usable = names.is_accepted(plain) and plain not in self._by_name
        tool.list_as(plain if is_usable else self._with_digest(tool.key))
        self._by_name[tool.key] = self._by_name[tool.listed_name] = tool
        if upstream.kind == "mcp":
            self._by_remote_name[name, CONNECT_TOOL] = tool
        return tool

    def learn(self) -> None:
        """Indexes the listings. A name that two tools share leads to the one listed under it, or neither."""
        spellings: dict[str, set[tuple[str, str]]] = {}
        listed: dict[str, set[tuple[str, str]]] = {}
        known = [(server, name) for server in self._servers for name in self._listings.get(server, ())]
        for server, name in known + [(server or "", name) for server, name in self._by_remote_name]:
            for spelling in (name, spelling_for_models(f"{server}.{name}")):
                spellings.setdefault(spelling, set()).add((server, name))
            listed.setdefault(self._name_on(server, name), set()).add((server, name))
        self._listed = {spelling: next(iter(found)) for spelling, found in listed.items() if len(found) == 1}
        self._on_servers = {
            spelling: next(iter(found)) for spelling, found in (spellings | listed).items() if len(found) == 1
        }

    def _name_on(self, server: str, remote_name: str) -> str:
        """Returns the listed name of an undeclared tool.

        It does not depend on what else a server lists, since that varies with the caller and with time. So
        the plain spelling is used only where no other tool could ever be listed under it.
        """
        plain = f"{server}_{remote_name}"
        is_contested = (
            plain in self._by_name
            or names.ends_in_a_digest(plain)
            or any(len(other) > len(server) and plain.startswith(f"{other}_") for other in self._servers)
        )
        is_usable = names.is_accepted(plain) and not is_contested
        return plain if is_usable else self._with_digest(f"{server}.{remote_name}")

    def _with_digest(self, key: str) -> str:
        candidates = (names.with_digest(key, attempt) for attempt in itertools.count())
        return next(name for name in candidates if name not in self._by_name)

    def may_list(self, name: str) -> list[str]:
        """Returns the servers on which `name` could be the listed name of a tool that is not known yet."""
        if name in self._by_name or name in self._by_digest or name in self._listed:
            return []
        known_on = self._listings.keys() & self._on_servers.get(name, ())[:1]
        is_digested = names.ends_in_a_digest(name)
        return [
            server
            for server, stem in self._stems.items()
            if server not in known_on
            and name.startswith(stem if is_digested else f"{server}_")
            and names.is_accepted(name)
        ]

    def named(self, name: str) -> Tool:
        """Returns the tool of this name. An undeclared one keeps the name, with the default descriptor."""
        if tool := self._by_name.get(name) or self._by_digest.get(name):
            return tool
        server, _, remote_name = name.partition(".")
        if remote_name and server in self._servers:
            return self.on_server(server, remote_name)
        if name in self._on_servers:
            return self.on_server(*self._on_servers[name])
        tool = Tool(name, self._near.settings_for(name))
        if self._has_refusals:
            alike = (tool, *self.behind_a_prefix(tool))
            if refused := sorted({label for each in alike for label in each.refused_labels}):
                return Tool(name, tool.settings.model_copy(update={"refuse_labels": refused}))
        return tool

    def versions_of(self, name: str) -> list[Tool]:
        """Returns every declared version of the tool that policy knows by this name."""
        return self._versions.get(name, [])

    def behind_a_prefix(self, tool: Tool) -> list[Tool]:
        """Returns the declared tools that an undeclared one may be, with a prefix that a client added.

        A client may show `files.read` as `mcp__files__read`. This is a guess, so it may only restrict.
        """
        if tool.is_declared or tool.server:
            return []
        words = _WORD.findall(tool.key)
        endings = ("_".join(words[start:]) for start in range(len(words)))
        return next((self._by_words[each] for each in endings if each in self._by_words), [])

    def is_untrusted(self, tool: Tool) -> bool:
        return any(each.settings.untrusted for each in (tool, *self.behind_a_prefix(tool)))

    def labels_of(self, tool: Tool) -> set[str]:
        """Returns the data labels of the tool's results."""
        return {label for each in (tool, *self.behind_a_prefix(tool)) for label in each.settings.data_labels}

    def on_server(self, server: str, remote_name: str) -> Tool:
        """Returns the tool that an MCP server knows by this name, declared or not."""
        if tool := self._by_remote_name.get((server, remote_name)):
            return tool
        name = f"{server}.{remote_name}"
        # If a descriptor has this name and leads elsewhere, this tool must not be a way around it.
        rival, settings = self._by_name.get(name), self._near.settings_for(name)
        update = {
            "upstream": server,
            "remote_name": remote_name,
            "enabled": settings.enabled and rival is None,
        }
        tool = Tool(name, settings.model_copy(update=update), self._servers[server])
        tool.list_as(self._name_on(server, remote_name))
        return tool

    def listed_schema(self, tool: Tool) -> JsonObject:
        """Returns the schema that the tool's server listed, if that asks for an argument in a header."""
        return {key: each for key, each in self._listing_of(tool).items() if key != secret_members.LISTED_AS}

    def marks_of(self, tool: Tool) -> Marks:
        """Returns the tool's secret names, with those that its server lists and those of a namesake."""
        marks = tool.marks.with_secret(self._listing_of(tool).get(secret_members.LISTED_AS, []))
        return marks.with_secret([name for each in self.behind_a_prefix(tool) for name in each.marks.secret])

    def is_listed(self, tool: Tool) -> bool:
        return tool.remote_name in self._listings.get(tool.settings.upstream or "", {})

    def _listing_of(self, tool: Tool) -> JsonObject:
        return self._listings.get(tool.settings.upstream or "", {}).get(tool.remote_name or "", {})

    def result_fields_on(self, server: str) -> list[JsonObject]:
        on_it = (tool for tool in self.declared if tool.settings.upstream == server)
        return [each for tool in on_it for each in tool.descriptor.get("result_fields", ())]

    def names_on(self, server: str) -> list[str]:
        on_it = (tool for tool in self.declared if tool.settings.upstream == server)
        return [name for tool in on_it for name in names_of(tool.key, tool.settings)]


def _with_default(key: str, config: schema.Config) -> schema.Tool:
    """Returns a version's settings with the protections of the default version.

    So denying the default version by an alias, disabling it or guarding its data covers every version.
    """
    own, default = config.tools[key], config.tools[key.partition("@")[0]]
    shared = {"aliases": own.aliases + default.aliases, "enabled": own.enabled and default.enabled}
    shared |= {"untrusted": own.untrusted or default.untrusted, "outbound": own.outbound or default.outbound}
    for labels in ("data_labels", "refuse_labels"):
        shared[labels] = sorted({*getattr(own, labels), *getattr(default, labels)})
    shared["sensitive"] = own.sensitive + default.sensitive
    shared["result_fields"] = default.result_fields | own.result_fields
    return own if own is default else own.model_copy(update=shared)
