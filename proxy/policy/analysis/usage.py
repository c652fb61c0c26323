"""Follows the references from the decision, and lists each use of the input with its conditions."""

from dataclasses import dataclass
from typing import Any

from adapters.json_text import JsonObject
from proxy.policy.analysis.inference import MEMBERSHIP, Arguments, Body, Inference, Scope, name_of, steps_of
from proxy.policy.analysis.results import looked_up
from proxy.policy.analysis.syntax import Program, Rule, Term
from proxy.policy.analysis.values import (
    IMPOSSIBLE,
    Choice,
    Collection,
    Conditions,
    Constant,
    Member,
    Path,
    Place,
    Value,
    both,
)

DECISION = ("data", "sidegate", "decision")
_MOST_CONTEXTS = 256
"""How often one rule is followed with other conditions or arguments, before it is followed with none."""


@dataclass(frozen=True)
class Read:
    """A term that reads a member of the input, and all that is below it."""

    path: Path
    conditions: Conditions
    place: Place
    origin: Place
    """The place where the last name in the path is written, which is another for a variable or a helper."""


@dataclass(frozen=True)
class Call:
    """A use of a built-in or an operator. A look-up in a written collection counts as `equal`."""

    name: str
    arguments: Arguments
    conditions: Conditions
    place: Place
    is_in_a_function: bool = False


@dataclass(frozen=True)
class _Context:
    scope: Scope
    conditions: Conditions


class Usage:
    """The reads and the calls that a decision can reach. A helper is listed once for each way to it."""

    def __init__(self, program: Program, data: JsonObject | None = None) -> None:
        """Follows the decision. `data` is what the data files hold, where that may be taken as fixed."""
        self.reads: list[Read] = []
        self.calls: list[Call] = []
        self.replaces_values = False
        """Whether a rule uses a `with` under which nothing that was inferred need hold."""
        self._program, self._inference = program, Inference(program, data or {})
        self._followed: dict[Rule, set[object]] = {}
        for rule in program.rules_at(DECISION):
            self._follow(rule, (), {})

    def _follow(self, rule: Rule, arguments: Arguments, conditions: Conditions) -> None:
        followed = self._followed.setdefault(rule, set())
        if len(followed) >= _MOST_CONTEXTS:
            arguments, conditions = (), {}
        if (key := (arguments, frozenset(conditions.items()))) not in followed:
            followed.add(key)
            body = self._inference.rule_body(rule, arguments)
            for given, written in self._inference.matched_parameters(rule, arguments):
                self.calls.append(Call("equal", (given, written), conditions, written.place))
            head = [rule.head["ref"][1:], rule.head.get("key"), rule.head.get("value")]
            self._body(rule.body, body, head, _Context(body.scopes[0], conditions))

    def _body(self, expressions: list[JsonObject], body: Body, head: Any, outer: _Context) -> None:
        conditions = both(outer.conditions, body.conditions)
        for expression, scope in zip(expressions, body.scopes, strict=False):
            self._expression(expression, _Context(scope, conditions))
        self._visit(head, _Context(body.scopes[-1], conditions))

    def _expression(self, expression: JsonObject, context: _Context) -> None:
        for replacement in expression.get("with", ()):
            self._visit(replacement["value"], context)
            if not self._empties_a_set(replacement, context.scope):
                self.replaces_values = True
                context = _Context(context.scope, IMPOSSIBLE)  # What follows is about no real input.
        match expression["terms"]:
            case {"symbols": [{"type": "call", "value": [_, *_, domain]}]}:
                self._visit(domain, context)
            case {"symbols": _}:
                pass
            case {"domain": domain, "key": key, "value": item, "body": body}:
                self._visit(domain, context)
                inside = self._inference.iterating(key, item, domain, context.scope)
                # Where the body is false, so is `every`, but only if the domain is not empty.
                self._body(body, self._inference.body(body, inside), None, context)
            case [operator, _, value] if name_of(operator) == "assign":
                self._visit(value, context)
            case [operator, *operands]:
                self._call(operator, operands, context.scope.place_of(expression), context)
            case term:
                self._visit(term, context)

    def _empties_a_set(self, replacement: JsonObject, scope: Scope) -> bool:
        """Returns whether a `with` only empties a set that rules gather, as if none of those applied."""
        match replacement["value"]:
            case {"type": "set", "value": []}:
                path = self._inference.global_path(steps_of(replacement["target"]), scope)
                rules = self._program.rules_at(path) if path else []
                return bool(rules) and all(each.path == path and "value" not in each.head for each in rules)
        return False

    def _visit(self, node: Any, context: _Context) -> None:
        """Visits any part of the syntax tree, so that a construct of a later OPA hides no read."""
        match node:
            case {"type": "var"}:
                self._reference([node], node, context)
            case {"type": "ref", "value": steps}:
                self._reference(steps, node, context)
            case {"type": "call", "value": [operator, *operands]}:
                self._call(operator, operands, context.scope.place_of(node), context)
            case {"terms": _}:
                self._expression(node, context)
            case {"body": list(body), **head}:
                self._body(body, self._inference.body(body, context.scope), head, context)
            case dict():
                self._visit([each for name, each in node.items() if name != "location"], context)
            case list():
                for each in node:
                    self._visit(each, context)

    def _reference(self, steps: list[Term], term: Term, context: _Context) -> None:
        inference, scope = self._inference, context.scope
        self._read(inference.referred(steps, scope), scope.place_of(term), context)
        path = inference.global_path(steps, scope)
        for rule in self._program.rules_at(path) if path else ():
            self._follow(rule, (), context.conditions)
        for pair in inference.lookups(steps, scope):
            self.calls.append(Call("equal", pair, context.conditions, scope.place_of(term)))
        self._visit(steps[1:] if steps[0]["type"] == "var" else steps, context)

    def _call(self, operator: Term, operands: list[Term], place: Place, context: _Context) -> None:
        arguments = tuple(self._inference.value(each, context.scope) for each in operands)
        rules, name = self._inference.functions(operator, context.scope), name_of(operator)
        for rule in rules:
            self._follow(rule, arguments, context.conditions)
        if not rules:
            self.calls.append(
                Call(name, arguments, context.conditions, place, "args" in context.scope.rule.head)
            )
        if not rules and name == "object.get" and isinstance(table := arguments[0], Collection):
            self.calls.append(Call("equal", (arguments[1], Choice(table.keys)), context.conditions, place))
        if not rules and name == "object.get" and (member := looked_up(arguments)):
            self._read(member, place, context)
            if _is_plain_input(operands[0]):
                operands = operands[1:]  # The rest of that object is not read.
        if name == MEMBERSHIP:
            self._test_for_a_key(arguments[0], operands[1], place, context)
        self._visit(operands, context)

    def _test_for_a_key(self, key: Value, collection: Term, place: Place, context: _Context) -> None:
        """Notes `"name" in object.keys(member)` as a read of that name."""
        match key, collection:
            case Constant(str()), {"type": "call", "value": [operator, whole]} if (
                name_of(operator) == "object.keys"
            ):
                self._read(
                    looked_up((self._inference.value(whole, context.scope), key, None)), place, context
                )

    def _read(self, value: Value, place: Place, context: _Context) -> None:
        if isinstance(value, Member):
            self.reads.append(Read(value.path, context.conditions, place, value.origin or place))


def _is_plain_input(term: Term) -> bool:
    first, *keys = term["value"] if term["type"] == "ref" else [term]
    return first["value"] == "input" and all(each["type"] == "string" for each in keys)
