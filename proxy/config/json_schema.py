"""Writes `config.schema.json`, for editors: `python -m proxy.config.json_schema`.

The schema describes what may be written in the file, which is looser than the types that the loader makes.
"""

import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from proxy import discovery
from proxy.config.schema import Config
from proxy.config.values import Address, scalar_schema

FILE = Path(__file__).with_name("config.schema.json")
_DESCRIPTIONS = Path(__file__).with_name("descriptions.yaml")

_TEXT = {"type": ["string", "number", "boolean"]}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_SWITCH = "|".join(
    spelling
    for word in ("true", "false", "yes", "no", "on", "off")
    for spelling in (word, word.title(), word.upper())
)
_LINK = re.compile(r"\[([^\]]+)\]\([\w./#-]+\)")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class _AsWritten(GenerateJsonSchema):
    """Generates the schema of each value as it is written: any value may be text or a variable."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(_TEXT)

    def lax_or_strict_schema(self, schema: core_schema.LaxOrStrictSchema) -> JsonSchemaValue:
        """Returns the schema of a path, the only type here that pydantic describes in this way."""
        return dict(_TEXT)

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return scalar_schema(_SWITCH, "boolean")

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return super().int_schema(schema) | scalar_schema("[0-9][0-9_]*", "integer")

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return scalar_schema(r"[0-9_]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?", "number") | {"minimum": 0}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _one_of_the_words(schema["expected"])

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        return {"anyOf": [self.generate_inner(each) for each in schema["choices"].values()]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        values = schema.get("values_schema")
        return {"type": "object", "additionalProperties": (values and self.generate_inner(values)) or True}

    def function_after_schema(self, schema: core_schema.AfterValidatorFunctionSchema) -> JsonSchemaValue:
        """Returns the schema without its `format`, because JSON Schema lacks pydantic's format `path`."""
        return {key: each for key, each in super().function_after_schema(schema).items() if key != "format"}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Returns the schema with its shorthand: one entry for a list, or kinds without actions."""
        full = super().function_before_schema(schema)
        if full.get("format") == "password":
            return dict(_TEXT)
        if full.get("type") == "array":
            return {"anyOf": [full, full["items"]]}
        if schema["schema"]["type"] == "dict":
            return {"anyOf": [{"type": "array", "items": _TEXT}, full]}
        return full

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        given = self.generate_inner(schema["schema"])
        default = _as_written(schema.get("default"), given.get("title"))
        return _or_blank(given) | ({} if default is None else {"default": default})

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section = super().model_schema(schema)
        section.pop("description", None)  # A class's docstring is for developers, not for users.
        return section if section.get("required") else _or_blank(section)


def _one_of_the_words(words: list[Any]) -> JsonSchemaValue:
    return {"anyOf": [{"enum": words}, _VARIABLE]}


def _or_blank(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Returns the schema with null allowed, because a key with nothing after it takes its default."""
    if types := schema.get("type"):
        return schema | {"type": [*([types] if isinstance(types, str) else types), "null"]}
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}


def _as_written(default: Any, title: str | None) -> Any:
    """Returns a default as a user would write it, or None if it is not worth showing."""
    if title == "Duration" and default == 0:
        return "0s"
    if title == "Duration" and default:
        whole = (f"{default / size:g}{unit}" for unit, size in _UNITS.items() if default % size == 0)
        return next(whole, f"{default * 1000:g}ms")
    if title == "Size" and default and default % 1024**2 == 0:
        return f"{default // 1024**2}MiB"
    if isinstance(default, Address | Path | Decimal):
        return str(default)
    return (
        default if isinstance(default, int | float) or (default and isinstance(default, str | list)) else None
    )


def sections_of(schema: JsonSchemaValue) -> dict[str, JsonSchemaValue]:
    """Returns the schema of each section, by the name of its class."""
    return {"Config": schema} | dict(schema["definitions"])


def undescribed() -> JsonSchemaValue:
    """Returns the schema without the texts from `descriptions.yaml`."""
    schema = Config.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_AsWritten)
    schema["definitions"] = schema.pop("$defs")
    return schema


def descriptions() -> dict[str, dict[str, str]]:
    """Returns the description of each key, by class, from its `Field` or from a `descriptions.yaml`."""
    described = {
        name: {
            key: each["description"] for key, each in section["properties"].items() if "description" in each
        }
        for name, section in sections_of(undescribed()).items()
    }
    for file in (_DESCRIPTIONS, *discovery.files(_DESCRIPTIONS.name)):
        for section, texts in yaml.safe_load(file.read_text(encoding="utf-8")).items():
            described.setdefault(section, {}).update(texts)
    return described


def generate() -> str:
    """Returns the text of `config.schema.json`."""
    schema, described = undescribed(), descriptions()
    for name, section in sections_of(schema).items():
        for key, member in section["properties"].items():
            if text := described.get(name, {}).get(key):
                member.pop("description", None)
                # Draft 7 ignores the keywords beside a `$ref`.
                section["properties"][key] = {"description": _LINK.sub(r"\1", text)} | (
                    {"allOf": [member]} if "$ref" in member else member
                )
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return (
        json.dumps(head | schema | {"title": "Sidegate's configuration", "type": "object"}, indent=1) + "\n"
    )


if __name__ == "__main__":
    FILE.write_text(generate(), encoding="utf-8")
