"""Reads a YAML file into plain values, and remembers the line of each for error messages.

Scalars stay text until the schema gives them a type, so a user `007` or an agent `no` keeps its name, and
`${PORT}` can fill in a number.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import yaml

from adapters import saved_text
from proxy.config.variables import Unusable, Variables
from proxy.errors import OperatorError

Location = tuple[str | int, ...]
"""A place in the file, as the keys and list positions that lead to it."""

_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_REFERENCE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*|file:[^-].*?)(?::-(.*))?", re.DOTALL)
_JSON_SCALAR = re.compile(r"(?i:true|false)|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_HOW_TO_REFER = "write ${NAME} or ${NAME:-default}, ${file:PATH}, or $${ for a literal ${"
_COMMA = re.compile("[，、]")
_NOT_A_COMMA = "a full-width comma does not separate items; write an ASCII one, or put the item in quotes"
_CURLY_QUOTED = re.compile("[“”‘’][^“”‘’]*[“”‘’]")
_FULL_WIDTH_VARIABLE = re.compile("[$＄]｛|＄{")
_MAX_DEPTH = 64
_START = "keys such as `upstreams`; `sidegate init` writes a start"
_SYNTAX_ADVICE = {
    "'\\t'": "indent with spaces, not tabs",
    "but got '{'": 'inside {...} or [...], put a variable in quotes: "${NAME}"',
    "alias": 'put a value that starts with * in quotes: "*"',
}


class Problem(NamedTuple):
    """An error or a warning about one place in the file."""

    location: Location
    message: str


def clashes(uses: Iterable[tuple[Hashable, Location]], what: str) -> Iterator[Problem]:
    """Yields a problem for each value that an earlier entry already uses. `what` names the value."""
    owners: dict[Hashable, Location] = {}
    for value, location in uses:
        owner = owners.setdefault(value, location)
        if owner[:2] != location[:2]:
            yield Problem(location, f"{what} is also that of {'.'.join(map(str, owner[:2]))}; change one")


class ConfigError(OperatorError):
    """A refused configuration. The message has one line for each problem, with its file and line."""


class _FastComposer(yaml.composer.Composer, yaml.CSafeLoader):
    """Parses with libyaml, but composes in Python, since libyaml's composer crashes on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


def _compose(text: str) -> yaml.Node | None:
    """Returns the file's root. libyaml is several times as fast, but Python's parser explains a fault."""
    try:
        return _FastComposer(text).get_single_node()
    except (yaml.YAMLError, UnicodeError):
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
        return root


class Document:
    """One YAML file, with its variables filled in."""

    def __init__(self, name: str, content: bytes, given: Variables, expects: str = _START) -> None:
        self.name = name
        self.variables: dict[Location, list[str]] = {}
        """The variables that each value reads."""
        self.templates: dict[Location, str] = {}
        """Each value that has a `${`, as it is written."""
        self.blanks: list[Location] = []
        """The keys of this file that have nothing after them."""
        self.unset: list[Problem] = []
        """A problem for each variable that is needed and not set."""
        self.warnings: list[Problem] = []
        """A problem for each value that is valid, but seldom what was meant."""
        self._given = given
        self._overridden: dict[Location, Document] = {}
        self._lines: dict[Location, int] = {}
        try:
            text = saved_text.decode(content)
            root = _compose(text)
        except saved_text.NotText as error:
            raise ConfigError(
                f"{name}:{error.line}: this is not UTF-8 text; save the file as UTF-8"
            ) from None
        except yaml.MarkedYAMLError as error:
            raise ConfigError(self._syntax_message(error, text)) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ConfigError(
                f"{name}:{line}: remove the control character U+{error.character:04X}"
            ) from None
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError(f"{name}:1: expected {expects}")
        self.values: dict[str, Any] = self._read(root, ())

    def override_with(self, other: "Document") -> None:
        """Applies another document on top of this one. Mappings are merged, and other values are replaced."""

        def merged(ours: Any, theirs: Any, at: Location) -> Any:
            if isinstance(ours, dict) and isinstance(theirs, dict):
                return ours | {key: merged(ours.get(key), each, (*at, key)) for key, each in theirs.items()}
            self._overridden[at] = other
            return theirs

        self.values = merged(self.values, other.values, ())
        kept = {at: names for at, names in self.variables.items() if self._origin_of(at) is self}
        self.variables = kept | other.variables
        own = {at: text for at, text in self.templates.items() if self._origin_of(at) is self}
        self.templates = own | other.templates
        self.unset = [each for each in self.unset if each.location in kept] + other.unset
        self.warnings = [
            each for each in self.warnings if self._origin_of(each.location) is self
        ] + other.warnings

    def _origin_of(self, at: Location) -> "Document":
        return next((other for top, other in self._overridden.items() if at[: len(top)] == top), self)

    def describe(self, problem: Problem) -> str:
        """Returns the problem as one line, which starts with its file, line and key."""
        if (origin := self._origin_of(problem.location)) is not self:
            return origin.describe(problem)
        known = problem.location
        while known and known not in self._lines:
            known = known[:-1]
        path = "".join(
            f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in problem.location
        )
        return f"{self.name}:{self._lines.get(known, 1)}: {path[1:] or 'file'}: {problem.message}"

    def error(self, problems: list[Problem]) -> ConfigError:
        return ConfigError("\n".join(map(self.describe, problems)))

    def _syntax_message(self, error: yaml.MarkedYAMLError, text: str) -> str:
        # The library's own message quotes the line, which may hold a secret.
        cause = re.sub(r"'[^']{12,}'", "", error.problem or "")
        advice = [fix for marker, fix in _SYNTAX_ADVICE.items() if marker in f"{error.context} {cause}"]
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice += saved_text.advice_near(text, line)
        return f"{self.name}:{line}: invalid YAML: {'; '.join([cause, *advice])}"

    def _read(self, node: yaml.Node, at: Location) -> Any:
        self._lines.setdefault(at, node.start_mark.line + 1)
        if len(at) > _MAX_DEPTH:
            raise self.error([Problem(at[:3], f"nested more than {_MAX_DEPTH} levels deep")])
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, at)
        if isinstance(node, yaml.SequenceNode):
            if node.flow_style and any(_is_plain(item) and _COMMA.search(item.value) for item in node.value):
                self.warnings.append(Problem(at, _NOT_A_COMMA))
            return [self._read(item, (*at, position)) for position, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            self.blanks.append(at)
            return None
        if _is_plain(node) and _CURLY_QUOTED.fullmatch(node.value):
            self.warnings.append(Problem(at, "curly quotes become part of the value; write straight ones"))
        if _FULL_WIDTH_VARIABLE.search(node.value):
            self.warnings.append(Problem(at, "a full-width $ or { reads no variable; write ${NAME} in ASCII"))
        if self._is_json(at):
            return self._unquoted(node.value, at) if _is_plain(node) else node.value
        if "${" in node.value:
            self.templates[at] = node.value
        text = _VARIABLE.sub(lambda match: self._substitute(match, at), node.value)
        return None if not text and node.value.endswith(":-}") else text

    def _unquoted(self, text: str, at: Location) -> Any:
        """Returns what a scalar without quotes stands for, where values have JSON's types."""
        return json.loads(text.lower()) if text.isascii() and _JSON_SCALAR.fullmatch(text) else text

    def _is_json(self, at: Location) -> bool:
        """Returns whether this place holds JSON, where a scalar has JSON's types and reads no variables.

        Elsewhere the key decides the type of a scalar.
        """
        if len(at) > 6 and at[0] == "agents" and at[2:4] == ("run", "flow"):
            return at[5] in ("arguments", "output")
        if len(at) > 2 and at[0] == "schemas":
            return True
        return len(at) > 3 and at[0] == "tools" and at[2] in ("parameters", "returns")

    def _read_mapping(self, node: yaml.MappingNode, at: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        members: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error([Problem(at, "a key must be a plain name")])
            here = (*at, key.value)
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode) or source is node:
                        raise self.error([Problem(at, "<< takes another mapping, or a list of them")])
                    merged = self._read_mapping(source, at) | merged
                continue
            first_line, self._lines[here] = self._lines.get(here), key.start_mark.line + 1
            if key.value in members:
                raise self.error([Problem(here, f"already set on line {first_line}; remove one of the two")])
            members[key.value] = self._read(value, here)
        return merged | members

    def _substitute(self, match: re.Match[str], at: Location) -> str:
        if match[1]:
            return match[0][1:]
        reference = _REFERENCE.fullmatch(match[2])
        if not reference:
            raise self.error([Problem(at, _HOW_TO_REFER)])
        name, default = reference.groups()
        self.variables.setdefault(at, []).append(name)
        try:
            if value := self._given.get(name):
                return value
        except Unusable as error:
            raise self.error([Problem(at, str(error))]) from None
        if default is None:
            self.unset.append(Problem(at, self._given.why_unset(name)))
        return default or ""


class LiteralDocument(Document):
    """A document in which `${...}` stays as it is written."""

    def _substitute(self, match: re.Match[str], at: Location) -> str:
        return match[0]


def expanded(template: str, given: Variables) -> str | None:
    """Returns the value of one secret, or None if a variable in it is missing or cannot be used."""
    try:
        document = Document("", yaml.safe_dump({"secret": template}, default_style='"').encode(), given)
    except ConfigError:
        return None
    return None if document.unset else (document.values["secret"] or "").strip() or None


def _is_plain(node: yaml.Node) -> bool:
    """Returns whether the node is a scalar without quotes."""
    return isinstance(node, yaml.ScalarNode) and not node.style


def _shown(key: str) -> str:
    """Returns the key for a message, unless it could be a secret.

    A missing space or comma turns a secret into a key.
    """
    return key if re.fullmatch(r"[\w.@ -]{1,48}", key) and not re.match(r"s[kg]-", key) else "(this key)"
