"""Writes YAML that the configuration's loader reads back the same."""

import io
import re
from collections.abc import Sequence
from copy import copy
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

# JSON may hold these as they are. YAML refuses them, or reads them as line breaks.
NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_WIDTH = 110


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Turns anchors off, because they would clash when two imports are pasted into one file."""
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML 1.1 takes `1e3` for text, and the loader takes it for a number. kubectl takes `y` for true.
        if NOT_FOR_YAML.search(data) or re.fullmatch(r"-?[0-9.]+[eE][-+]?[0-9]+|[yYnN]|0[0-9]+", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, '"')
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(each, dict | list) for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=_WIDTH)


class _QuickDumper(yaml.CSafeDumper):
    yaml_representers = _Dumper.yaml_representers
    ignore_aliases = _Dumper.ignore_aliases


def dump_quickly(value: Any) -> str:
    """Returns the same data as `dump`, several times as fast. libyaml writes an emoji as an escape."""
    return yaml.dump(value, Dumper=_QuickDumper, allow_unicode=True, sort_keys=False, width=_WIDTH)


def edited(content: bytes, changes: Sequence[tuple[Sequence[str], Any]]) -> str:
    """Returns the YAML with each change, a path and its new value, applied.

    Every other value keeps its spelling, but comments and anchors are lost.
    """
    root = yaml.compose(content, yaml.SafeLoader)
    assert root is not None
    root = spelt_out(root)
    for path, value in changes:
        root = with_value(root, path, node_of(value))
    return str(yaml.serialize(root, allow_unicode=True, width=_WIDTH))


def node_of(value: Any) -> yaml.Node:
    node: yaml.Node = _Dumper(io.StringIO(), sort_keys=False).represent_data(value)
    return node


def spelt_out(node: yaml.Node) -> yaml.Node:
    """Returns a copy without aliases or merge keys, in which a change reaches one place and loses nothing."""
    own = copy(node)
    if isinstance(node, yaml.MappingNode):
        SafeConstructor().flatten_mapping(node)
        latest = {key.value: (copy(key), spelt_out(value)) for key, value in node.value}
        own.value = list(latest.values())
    elif isinstance(node, yaml.SequenceNode):
        own.value = list(map(spelt_out, node.value))
    return own


def with_value(node: yaml.Node | None, path: Sequence[str], value: yaml.Node) -> yaml.Node:
    """Returns a copy of the mapping with the value at this path."""
    if not path:
        return value
    members = list(node.value) if isinstance(node, yaml.MappingNode) else []
    at = next((at for at, (key, _) in enumerate(members) if key.value == path[0]), len(members))
    key, inner = (
        members[at] if at < len(members) else (yaml.ScalarNode("tag:yaml.org,2002:str", path[0]), None)
    )
    members[at : at + 1] = [(key, with_value(inner, path[1:], value))]
    return yaml.MappingNode("tag:yaml.org,2002:map", members)
