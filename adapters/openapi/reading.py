"""The bytes of a document, as plain JSON values."""

import json
import re
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import orjson
import yaml

from adapters import saved_text
from adapters.json_text import JsonObject, quote
from adapters.openapi.errors import BadDocument

MAX_BYTES = 64 * 1024**2
MAX_YAML_VALUES = 5_000_000
"""With every alias written out: a few lines of aliases can stand for billions of values."""


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses, for speed. Python composes, since libyaml's composer crashes on deep nesting."""

    # OpenAPI is YAML 1.2, where `NO`, `on`, `12:30` and `2024-01-31` are text.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Keys are text as written, so that the status `200` is found as in JSON."""
        self.flatten_mapping(node)
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise BadDocument(f"line {node.start_mark.line + 1}: a key must be a plain name")
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,18})",
    "float": r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def read(content: bytes) -> JsonObject:
    if len(content) > MAX_BYTES:
        raise BadDocument(f"the document is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        text = saved_text.decode(content)
    except saved_text.NotText:
        raise BadDocument("this is not UTF-8 text; save the document as UTF-8") from None
    try:
        # The round trip leaves only what JSON has, whatever tags YAML used, and bounds the nesting.
        document = orjson.loads(orjson.dumps(_parse(text)))
    except orjson.JSONEncodeError as error:
        raise BadDocument(f"a value is nested too deeply, or is one that JSON cannot hold: {error}") from None
    if not isinstance(document, dict) or not (version := document.get("openapi") or document.get("swagger")):
        raise BadDocument("this is not an OpenAPI document: it has no `openapi` or `swagger` key")
    if not re.match(r"(?:2\.0|3\.[01])(?![0-9])", str(version)):
        raise BadDocument(f"version {version} is not supported; give OpenAPI 3.0 or 3.1, or Swagger 2.0")
    return document


def _parse(text: str) -> Any:
    try:
        return _parse_json(text)
    except orjson.JSONDecodeError as error:
        json_fault = _fault(text, error.lineno, f"invalid JSON: {error.msg}")
    try:
        return _parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yaml_fault = _fault(text, line, f"invalid YAML: {error.problem}")
        if "\t" in re.split(r"\S", "".join(text.split("\n", line)[line - 1 : line]), maxsplit=1)[0]:
            yaml_fault += "; indent with spaces, not tabs"
    except yaml.reader.ReaderError as error:
        yaml_fault = f"invalid YAML at byte {error.position}: {error.reason}"
    except RecursionError:
        yaml_fault = "the document is nested too deeply, or a YAML alias contains itself"
    except (ValueError, TypeError, LookupError, AttributeError):
        yaml_fault = "invalid YAML: a value does not fit its tag, such as !!int"
    raise BadDocument(json_fault if text.lstrip().startswith("{") else yaml_fault)


def _fault(text: str, line: int, cause: str) -> str:
    return "; ".join([f"line {line}: {cause}", *saved_text.advice_near(text, line)])


def _parse_json(text: str) -> Any:
    document = orjson.loads(text)
    try:  # orjson hides a duplicate key.
        json.loads(text, object_pairs_hook=lambda pairs: _require_unique((key, "") for key, _ in pairs))
    except RecursionError:
        raise BadDocument("the document is nested too deeply") from None
    return document


def _require_unique(keys: Iterable[tuple[str, str]]) -> None:
    """Each key comes with its place. Of two equal paths, the first one's operations would be lost."""
    seen = set()
    for key, place in keys:
        if key in seen:
            raise BadDocument(f"{place}the key {quote(key)} is there twice; merge the two, or remove one")
        seen.add(key)


def _parse_yaml(text: str) -> Any:
    loader = _Loader(text)
    root = loader.get_single_node()
    if root is None:
        return None
    collections: dict[yaml.Node, int] = {}
    if _count_values(root, collections) > MAX_YAML_VALUES:
        raise BadDocument(f"with its aliases written out, the document has over {MAX_YAML_VALUES:,} values")
    for mapping in (each for each in collections if isinstance(each, yaml.MappingNode)):
        keys = (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
        _require_unique((key.value, f"line {key.start_mark.line + 1}: ") for key in keys)
    return loader.construct_document(root)


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 64  # An alias can repeat a long text too.
    if node not in counted:
        is_mapping = isinstance(node, yaml.MappingNode)
        members = [each for pair in node.value for each in pair] if is_mapping else node.value
        counted[node] = 1 + sum(_count_values(member, counted) for member in members)
    return counted[node]
