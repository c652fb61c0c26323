"""Edits Kubernetes manifests as YAML nodes, so that each value keeps the spelling that kubectl will read."""

from collections.abc import Iterator
from typing import Any

import yaml

from adapters.json_text import JsonObject
from proxy.cli import yaml_text


class Manifest:
    """A Kubernetes object, or a mapping within one."""

    def __init__(self, node: yaml.MappingNode) -> None:
        self.node = node

    def member(self, key: str) -> yaml.Node | None:
        return next((value for name, value in self.node.value if name.value == key), None)

    def at(self, *path: str) -> "Manifest | None":
        """Returns the mapping at this path, or None."""
        found = self.member(path[0])
        inner = Manifest(found) if isinstance(found, yaml.MappingNode) else None
        return inner.at(*path[1:]) if inner and path[1:] else inner

    def text(self, *path: str) -> str | None:
        """Returns the scalar at this path, or None."""
        parent = self.at(*path[:-1]) if path[:-1] else self
        found = parent.member(path[-1]) if parent else None
        return found.value if isinstance(found, yaml.ScalarNode) and not found.tag.endswith(":null") else None

    def each(self, key: str) -> list["Manifest"]:
        """Returns the mappings in the list under this key."""
        found = self.member(key)
        items = found.value if isinstance(found, yaml.SequenceNode) else []
        return [Manifest(each) for each in items if isinstance(each, yaml.MappingNode)]

    def set(self, path: list[str], value: Any) -> None:
        self.node.value = yaml_text.with_value(self.node, path, yaml_text.node_of(value)).value

    def put_first(self, key: str, items: list[JsonObject]) -> None:
        """Puts the items at the start of the list under this key, in place of any that have their names."""
        names = {each["name"] for each in items}
        kept = [each.node for each in self.each(key) if each.text("name") not in names]
        nodes = yaml.SequenceNode("tag:yaml.org,2002:seq", [*map(yaml_text.node_of, items), *kept])
        self.node.value = yaml_text.with_value(self.node, [key], nodes).value

    def pods(self) -> Iterator[tuple["Manifest", "Manifest"]]:
        """Yields each object that is a pod or makes pods, with the pod or its template."""
        for each in self.each("items"):
            yield from each.pods()
        template = self.at("spec", "template") or self.at("spec", "jobTemplate", "spec", "template")
        pod = self if self.text("kind") == "Pod" else template
        if pod and (spec := pod.at("spec")) and spec.each("containers"):
            yield self, pod


def read(content: bytes) -> list[Manifest]:
    """Returns the objects in a stream of YAML or JSON documents. Raises ValueError."""
    try:
        nodes = [
            each for each in yaml.compose_all(content, yaml.SafeLoader) if not each.tag.endswith(":null")
        ]
        manifests = [
            Manifest(each) for each in map(yaml_text.spelt_out, nodes) if isinstance(each, yaml.MappingNode)
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError:
        raise ValueError("this is not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply, or an alias holds itself") from None
    if len(manifests) < len(nodes):
        raise ValueError("each document must be a Kubernetes object")
    return manifests


def written(manifests: list[Manifest]) -> str:
    for each in manifests:  # kubectl takes a stream that starts with a brace for JSON.
        each.node.flow_style = False
    return str(yaml.serialize_all([each.node for each in manifests], allow_unicode=True, width=1000))
