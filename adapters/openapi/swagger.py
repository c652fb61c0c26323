"""Rewrites a Swagger 2.0 operation as OpenAPI 3 writes it."""

from adapters.json_text import JsonObject
from adapters.openapi import keywords
from adapters.openapi.media import FORM, JSON
from adapters.openapi.references import mapping, resolved, sequence

_SCHEMA_KEYS = {*keywords.ASSERTIONS, "items", "default", "x-nullable"} - {"required"}


def upgraded(document: JsonObject, operation: JsonObject) -> JsonObject:
    """Returns the operation in the form of OpenAPI 3. Its parameters must be resolved already."""
    consumes, produces = (
        list(map(str, sequence(operation.get(key, document.get(key)), f"`{key}`")))
        for key in ("consumes", "produces")
    )
    parameters: list[JsonObject] = []
    fields: list[JsonObject] = []
    body = None
    for each in operation["parameters"]:
        if each["in"] == "body":
            body = each | {"content": {kind: {"schema": each.get("schema")} for kind in consumes or [JSON]}}
        else:
            (fields if each["in"] == "formData" else parameters).append(_parameter(each))
    if fields:
        only_multipart = FORM not in consumes and "multipart/form-data" in consumes
        has_file = any(each["schema"].get("type") == "file" for each in fields)
        body = {"content": {"multipart/form-data" if only_multipart or has_file else FORM: _form(fields)}}
    responses = {}
    for status, declared in mapping(operation.get("responses"), "`responses`").items():
        if status.startswith("2"):
            schema = resolved(document, declared, "a response").get("schema")
            responses[status] = {
                "content": schema and {each: {"schema": schema} for each in produces or [JSON]}
            }
    return operation | {"parameters": parameters, "requestBody": body, "responses": responses}


def _parameter(parameter: JsonObject) -> JsonObject:
    schema = {key: value for key, value in parameter.items() if key in _SCHEMA_KEYS}
    repeats = parameter.get("type") != "array" or parameter.get("collectionFormat") == "multi"
    return parameter | {"schema": schema or mapping(parameter.get("schema"), "a schema"), "explode": repeats}


def _form(fields: list[JsonObject]) -> JsonObject:
    properties = {each["name"]: each["schema"] | {"description": each.get("description")} for each in fields}
    required = [each["name"] for each in fields if each.get("required") is True]
    return {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {each["name"]: {"explode": each["explode"]} for each in fields},
    }
