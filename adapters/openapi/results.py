"""Describes an operation's successful responses as one schema."""

from collections.abc import Callable

from adapters.json_text import JsonObject
from adapters.openapi import media
from adapters.openapi.references import mapping, resolved
from adapters.openapi.schemas import Schemas, SharedResults


def result_schema(
    document: JsonObject, operation: JsonObject, shared: SharedResults, note: Callable[[str], None]
) -> JsonObject:
    """Returns the schema of the operation's result, or an empty one unless every success is described.

    A real success must not be refused for having the wrong shape.
    """
    declared = []
    for status, response in mapping(operation.get("responses"), "`responses`").items():
        if status.startswith("2"):
            content = mapping(resolved(document, response, "a response").get("content"), "`content`")
            media_type = media.json_type(content)
            schema = media_type and mapping(content[media_type], "a response").get("schema")
            if schema not in declared:
                declared.append(schema)
    if not any(declared):
        return {}
    if not all(declared):
        note("left out `returns`: one of its 2xx responses has no JSON schema")
        return {}
    schemas = Schemas(document, "writeOnly", note)
    either = declared[0] if len(declared) == 1 else {"anyOf": declared}
    result = schemas.convert_result(either, shared)
    return {} if result.get("format") == "binary" else schemas.with_definitions(result)
