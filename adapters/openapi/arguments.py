"""Describes an operation's parameters and body as one object of arguments, and where each is sent."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from adapters.json_text import JsonObject
from adapters.openapi import keywords, media, names
from adapters.openapi.errors import Inexpressible
from adapters.openapi.references import mapping, resolved, with_readable_members
from adapters.openapi.schemas import Schemas, holds_a_password

_BODILESS = ("GET", "HEAD", "DELETE", "OPTIONS")
# A model must not choose how a request is framed, routed or signed.
_SIDECARS_HEADERS = re.compile(
    r"accept(-encoding)?|content-.*|(proxy-)?authorization|host|connection|transfer-encoding|te|upgrade"
    r"|expect|idempotency-key|x-request-id|x-sidegate-.*|x-(http-)?method(-override)?"
    r"|x-(original|rewrite)-url|(x-)?forwarded.*|(x-(goog-)?)?api-key",
    re.IGNORECASE,
)
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "description", "default"}


def describe_arguments(
    document: JsonObject, method: str, path: str, operation: JsonObject, note: Callable[[str], None]
) -> JsonObject:
    """Returns the keys of a descriptor that are about the operation's arguments.

    They are `parameters`, `query`, `headers`, `body`, `encoding`, `brackets` and `sensitive`.
    """
    arguments = _Arguments(document, method, note)
    declared = operation["parameters"]
    in_path = {each["name"]: each for each in declared if each["in"] == "path"}
    for name in re.findall(r"\{([^{}]+)\}", path):
        undeclared = {"name": name, "in": "path", "schema": {"type": "string"}}
        arguments.add_parameter(in_path.get(name, undeclared) | {"required": True})
    # The names of a query are fixed, so they go first. A header's argument can take any name.
    for parameter in sorted(declared, key=lambda each: each["in"] != "query"):
        if parameter["in"] != "path":
            arguments.add_parameter(parameter)
    arguments.add_body(with_readable_members(resolved(document, operation.get("requestBody"), "the body")))
    return arguments.settings()


class _Arguments:
    def __init__(self, document: JsonObject, method: str, note: Callable[[str], None]) -> None:
        self._document, self._method, self._note = document, method, note
        self._schemas = Schemas(document, "readOnly", note)
        self._properties: JsonObject = {}
        self._required: list[str] = []
        self._others: JsonObject = {}
        self._placement: JsonObject = {}

    def settings(self) -> JsonObject:
        required = {"required": self._required} if self._required else {}
        schema = {"type": "object", "properties": self._properties, **required, **self._others}
        passwords = [name for name, each in self._properties.items() if holds_a_password(each)]
        sensitive = {"sensitive": passwords} if passwords else {}
        return {**self._placement, **sensitive, "parameters": self._schemas.with_definitions(schema)}

    @contextmanager
    def _left_out_unless_required(self, what: str, required: bool) -> Iterator[None]:
        definitions = self._schemas.definitions
        try:
            yield
        except Inexpressible as error:
            if required:
                raise Inexpressible(f"it requires {what}, and {error}", error.place) from None
            self._schemas.definitions = definitions
            self._note(f"left out {what}: {error}")

    def _add(self, name: str, schema: JsonObject, required: bool) -> None:
        if name in self._properties:
            raise Inexpressible("another parameter has the same name")
        self._properties[name] = schema
        if required:
            self._required.append(name)

    def add_parameter(self, parameter: JsonObject) -> None:
        name, location, required = parameter["name"], parameter["in"], parameter.get("required") is True
        what = f"the {location} parameter `{name}`"
        if location == "header" and (_SIDECARS_HEADERS.fullmatch(name) or self._is_api_key(parameter)):
            self._note(f"left out {what}: it is for the sidecar or the upstream's `auth` to set")
            return
        with self._left_out_unless_required(what, required):
            if location == "cookie" or (location, name.lower()) == ("header", "cookie"):
                raise Inexpressible("cookies are not sent")
            if location not in ("path", "query", "header"):
                raise Inexpressible("that is no place for a parameter")
            if self._is_api_key(parameter):
                raise Inexpressible("it is a credential, which a model must not hold")
            if parameter.get("content"):
                raise Inexpressible("it is written in a media type of its own")
            described = {"description": parameter.get("description"), "allOf": [parameter.get("schema")]}
            schema = self._schemas.convert(described, what)
            if location == "query":
                self._add_to_query(name, schema, parameter)
                return
            media.check_writable(schema, location, parameter)
            if location == "header":
                if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                    raise Inexpressible("that is no name for a header")
                argument = names.unused(names.snake_case(name) or "header", self._properties)
                self._placement.setdefault("headers", {})[name] = argument
                name = argument
            self._add(name, schema, required)

    def _is_api_key(self, parameter: JsonObject) -> bool:
        components = mapping(self._document.get("components"), "`components`")
        schemes = components.get("securitySchemes") or self._document.get("securityDefinitions")
        return any(
            isinstance(each, dict)
            and (each.get("in"), str(each.get("name")).lower())
            == (parameter["in"], parameter["name"].lower())
            for each in mapping(schemes, "the security schemes").values()
        )

    def _add_to_query(self, name: str, schema: JsonObject, parameter: JsonObject) -> None:
        required = parameter.get("required") is True
        is_exploded = parameter.get("style", "form") == "form" and parameter.get("explode", True)
        if is_exploded and _is_plain_object(schema):  # Each member is then a parameter of its own.
            for member, inner in schema["properties"].items():
                needed = required and member in schema.get("required", [])
                with self._left_out_unless_required(f"the query parameter `{member}`", needed):
                    media.check_writable(inner, "query", {})
                    self._add_to_query(member, inner, {"required": needed})
            return
        media.check_writable(schema, "query", parameter)
        self._add(name, schema, required)
        self._note_brackets(name, schema, "query", parameter)
        if self._method not in _BODILESS:
            self._placement.setdefault("query", []).append(name)

    def _note_brackets(self, name: str, schema: JsonObject, location: str, declared: JsonObject) -> None:
        if not media.has_brackets(schema, location, declared):
            return
        if "style" not in declared:
            self._note(f"the form field `{name}` has no `style`, so it is sent with brackets, as `a[b]`")
        if media.has_list(schema) and name not in self._placement.setdefault("brackets", []):
            self._placement["brackets"].append(name)

    def add_body(self, body: JsonObject) -> None:
        content = mapping(body.get("content"), "the body's `content`")
        if not content:
            return
        media_type = self._choose_media_type(content)
        declared = with_readable_members(mapping(content[media_type], "the body"))
        # A default that is filled into a partial update would overwrite what is stored.
        schema = self._schemas.convert(declared.get("schema"), "the body", defaults=self._method != "PATCH")
        if schema.get("format") == "binary":
            raise Inexpressible("its body is a file")
        if schema.get("additionalProperties") is False and schema.keys() <= _PLAIN_OBJECT - {"properties"}:
            return
        if media.essence(media_type) == media.FORM:
            self._placement["encoding"] = "form"
            self._keep_writable_fields(schema, mapping(declared.get("encoding"), "`encoding`"))
        taken = {name.casefold() for name in self._properties}
        if (
            self._method not in _BODILESS
            and _is_plain_object(schema)
            and taken.isdisjoint(map(str.casefold, schema["properties"]))
        ):
            for name, member in schema["properties"].items():
                self._add(name, member, name in schema.get("required", []))
            if "additionalProperties" in schema:
                self._others = {"additionalProperties": schema["additionalProperties"]}
            return
        if isinstance(text := body.get("description"), str) and text.strip():
            schema["description"] = text.strip()
        self._placement["body"] = name = names.unused("body", taken)
        self._add(name, schema, body.get("required") is True)

    def _choose_media_type(self, content: JsonObject) -> str:
        chosen = media.json_type(content)
        if chosen is None:
            chosen = next((each for each in content if media.essence(each) == media.FORM), None)
        elif media.essence(chosen) != media.JSON and "*" not in chosen:
            self._note(f"its body is sent as {media.JSON}, where the document asks for {chosen}")
        if chosen is None:
            raise Inexpressible(f"its body is {' or '.join(content)}, and only JSON and forms are sent")
        return chosen

    def _keep_writable_fields(self, schema: JsonObject, encodings: JsonObject) -> None:
        if "object" not in (keywords.types_of(schema) or ["object"]):
            raise Inexpressible("its form is not an object")
        for name, field in list(schema.get("properties", {}).items()):
            del schema["properties"][name]
            with self._left_out_unless_required(
                f"the form field `{name}`", name in schema.get("required", [])
            ):
                encoding = with_readable_members(mapping(encodings.get(name), "its encoding"))
                media.check_writable(field, "form", encoding)
                self._note_brackets(name, field, "form", encoding)
                schema["properties"][name] = field


def _is_plain_object(schema: JsonObject) -> bool:
    return "properties" in schema and schema.keys() <= _PLAIN_OBJECT
