"""Moves the schemas that imported tools repeat into the configuration's `schemas`."""

from collections import Counter
from dataclasses import dataclass

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.openapi import names
from adapters.schemas import shared_schemas

SMALL_IMPORT = 64 * 1024
"""The bytes of schemas up to which repeats stay written out, so that each tool can be copied alone."""
_SMALL_SCHEMA = 256
_WORTH_SAVING = 1024
_SCHEMA_KEYS = ("parameters", "returns")


@dataclass(slots=True, eq=False)
class _Node:
    """One distinct schema, however often it occurs."""

    schema: JsonObject
    children: list["_Node"]
    size: int
    """The number of bytes that the schema takes when it is written out."""
    can_move: bool
    hint: str
    """The name of the member at which the schema was first seen."""
    name: str | None = None


class _Graph:
    def __init__(self) -> None:
        self.nodes: dict[bytes, _Node] = {}
        """The distinct schemas, each after its children."""
        self._by_id: dict[int, _Node] = {}

    def add(self, schema: JsonObject, hint: str) -> _Node:
        if id(schema) in self._by_id:
            return self._by_id[id(schema)]
        members = {id(each): name for name, each in schema.get("properties", {}).items()}
        children = [self.add(each, members.get(id(each), hint)) for each in shared_schemas.subschemas(schema)]
        shallow = shared_schemas.with_subschemas(schema, lambda each: {"": id(self._by_id[id(each)])})
        if children:  # Uses of one object often differ only here, and it can stand beside a reference.
            shallow.pop("description", None)
        key = json_text.dump(shallow)
        if key not in self.nodes:
            is_local = "$defs" in schema or ("$ref" in schema and shared_schemas.name_in(schema) is None)
            can_move = not is_local and all(each.can_move for each in children)
            size = len(key) + sum(each.size for each in children)
            self.nodes[key] = _Node(schema, children, size, can_move, hint)
        node = self._by_id[id(schema)] = self.nodes[key]
        return node

    def written(self, schema: JsonObject) -> JsonObject:
        """Returns the schema with a reference in place of each shared one below it."""
        return shared_schemas.with_subschemas(schema, self.referred_to)

    def referred_to(self, schema: JsonObject) -> JsonObject:
        node = self._by_id[id(schema)]
        if node.name is None:
            return self.written(schema)
        described = (
            {"description": schema["description"]} if node.children and "description" in schema else {}
        )
        return {"$ref": shared_schemas.PREFIX + node.name, **described}


def with_shared_schemas(tools: dict[str, JsonObject], named: JsonObject, domain: str) -> JsonObject:
    """Returns the sections `tools` and, if any are shared, `schemas`. Results already refer to `named`."""
    graph = _Graph()
    roots = [(key, name, tool[key]) for name, tool in tools.items() for key in _SCHEMA_KEYS if key in tool]
    named = _reachable([schema for _, _, schema in roots], named)
    uses = Counter(graph.add(schema, name.partition(".")[2]) for name, schema in named.items())
    for key, name, schema in roots:
        node = graph.add(schema, f"{name.partition('.')[2]}_{key}")
        uses.update([node] if key == "returns" else node.children)  # A tool's own arguments stay in sight.

    shared = dict(named)
    if sum(node.size * count for node, count in uses.items()) > SMALL_IMPORT:
        for name, schema in reversed(named.items()):
            graph.add(schema, name).name = name
        for node in reversed(graph.nodes.values()):
            if node.name is None and _is_worth_sharing(node, uses[node]):
                node.name = names.schema_name(domain, node.hint, shared)
                shared[node.name] = node.schema
            for child in node.children:
                uses[child] += 1 if node.name else uses[node]

    written = {name: dict(tool) for name, tool in tools.items()}
    for key, name, schema in roots:
        written[name][key] = graph.referred_to(schema) if key == "returns" else graph.written(schema)
    schemas = {name: graph.written(shared[name]) for name in sorted(shared)}
    for name, schema in schemas.items():
        if graph.add(shared[name], name).children:
            schema.pop("description", None)
    return {"tools": written} | ({"schemas": schemas} if schemas else {})


def _is_worth_sharing(node: _Node, uses: int) -> bool:
    return node.can_move and node.size >= _SMALL_SCHEMA and (uses - 1) * node.size >= _WORTH_SAVING


def _reachable(roots: list[JsonObject], named: JsonObject) -> JsonObject:
    """Returns those of `named` that the roots lead to, and so none that only a skipped operation used."""
    found: JsonObject = {}
    waiting = list(roots)
    while waiting:
        for name in shared_schemas.names_in(waiting.pop()):
            if name not in found:
                found[name] = named[name]
                waiting.append(named[name])
    return found
