"""Writes the tables of the configuration reference from the models: `python -m proxy.config.reference`."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic.json_schema import JsonSchemaValue

from proxy.config import json_schema

PAGE = Path(__file__).parents[2] / "docs/reference/configuration.md"
MARK = "<!-- `make schema` writes the rest, from the models and each descriptions.yaml. -->\n"

_HEAD = "| Key | Takes | Default | Description |\n|---|---|---|---|"
_SUBHEADINGS = ("auth", "run")
"""The sections that get a heading of their own, because they are too large for their parent's table."""


def _forms(member: JsonSchemaValue) -> list[JsonSchemaValue]:
    """Returns the ways to write a key's value, other than as a blank or a variable."""
    if "anyOf" in member:
        return [form for each in member["anyOf"] for form in _forms(each)]
    return [] if member.get("type") in ("null", "string") else [member]


def _sections_in(member: JsonSchemaValue, step: str = ".") -> Iterator[tuple[str, str]]:
    """Yields the name of each section that a key holds, and the separator before that section's keys."""
    for form in _forms(member):
        if "$ref" in form:
            yield form["$ref"].rpartition("/")[2], step
        elif "items" in form:
            yield from _sections_in(form["items"], "[].")
        elif isinstance(values := form.get("additionalProperties"), dict):
            yield from _sections_in(values, ".<name>.")


def _takes(member: JsonSchemaValue) -> str:
    """Returns the text of the column that says what a key takes."""
    names = [name for form in _forms(member) if (name := _name_of(form))]
    return " or ".join(name for name in dict.fromkeys(names) if f"list of {name}" not in names)


def _name_of(form: JsonSchemaValue) -> str:
    types = form.get("type", [])
    if "enum" in form:
        return ", ".join(f"`{word}`" for word in form["enum"])
    if "title" in form:
        return str(form["title"]).lower()
    if "array" in types or "object" in types:
        inner = form.get("items") or form.get("additionalProperties")
        words = _takes(inner) if isinstance(inner, dict) else ""
        return ("list" if "array" in types else "mapping") + (f" of {words}" if "`" in words else "")
    if "boolean" in types:
        return "text" if "number" in types else "switch"  # Any scalar is read as text.
    if types:
        return "number" + (f" up to {form['maximum']:,}" if "maximum" in form else "")
    return ""


def _default(member: JsonSchemaValue) -> str:
    if "default" not in member:
        return ""
    value = member["default"]
    if isinstance(value, list):
        return f"`[{', '.join(value)}]`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


class _Tables:
    """Writes one table for each top-level section."""

    def __init__(self) -> None:
        self._sections = json_schema.sections_of(json_schema.undescribed())
        self._described = json_schema.descriptions()
        self._top = self._sections["Config"]["properties"]
        self._listed_under = {
            name: key for key, member in self._top.items() for name, _ in _sections_in(member)
        }
        """The key under which each section is listed. A second use of the section links there."""

    def blocks(self) -> Iterator[str]:
        plain = [key for key in self._top if key not in self._listed_under.values()]
        yield "## Top level"
        yield "\n".join([_HEAD, *(self._row("Config", key, key) for key in plain)])
        for key in self._top:
            if key not in plain:
                yield from self._chapter("##", "Config", key, key)

    def _chapter(self, level: str, parent: str, key: str, path: str) -> Iterator[str]:
        names = [name for name, _ in _sections_in(self._sections[parent]["properties"][key])]
        yield f"{level} `{key}`"
        yield self._described[parent][key]
        rows = (row for name in names for row in self._rows(name, path, ""))
        yield "\n".join([_HEAD, *dict.fromkeys(rows)])  # A key that several types share is listed once.
        for name in names:
            for own in self._sections[name]["properties"]:
                if own in _SUBHEADINGS:
                    yield from self._chapter(f"{level}#", name, own, own)

    def _rows(self, section: str, chapter: str, prefix: str) -> Iterator[str]:
        for key, member in self._sections[section]["properties"].items():
            name, step = next(_sections_in(member), ("", ""))
            if key in _SUBHEADINGS:
                yield f"| `{prefix}{key}` | | | See [`{key}`](#{key}) below |"
            elif listed_under := self._listed_under.get(name):
                link = f" It takes the keys of [`{listed_under}`](#{listed_under.partition('.')[0]})."
                yield self._row(section, key, prefix + key, link)
            else:
                yield self._row(section, key, prefix + key)
                if name:
                    self._listed_under[name] = f"{chapter}.{prefix}{key}"
                    yield from self._rows(name, chapter, prefix + key + step)

    def _row(self, section: str, key: str, shown: str, more: str = "") -> str:
        member = self._sections[section]["properties"][key]
        default = "required" if key in self._sections[section].get("required", ()) else _default(member)
        cells = (f"`{shown}`", _takes(member), default, (self._described[section][key] + more).rstrip("."))
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def generate(page: str) -> str:
    """Returns the page with fresh tables. The text before `MARK` is written by hand, and is kept."""
    return page[: page.index(MARK)] + MARK + "".join(f"\n{block}\n" for block in _Tables().blocks())


if __name__ == "__main__":
    PAGE.write_text(generate(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
