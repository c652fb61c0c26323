"""Infers the values of a body's variables, and the conditions that the body puts on the input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from adapters.json_text import JsonObject
from proxy.policy.analysis import documents, results
from proxy.policy.analysis.syntax import Names, Program, Rule, Term, constant_start
from proxy.policy.analysis.values import (
    IMPOSSIBLE,
    PREFIX,
    TRUE,
    AnyKey,
    Choice,
    Collection,
    Conditions,
    Constant,
    Gathered,
    Member,
    Place,
    Value,
    both,
    child_of,
    chosen_by,
    either,
    item_of,
    named_by,
    options_of,
    strings_of,
)

EQUALITIES = ("eq", "equal")
MEMBERSHIP = "internal.member_2"
PREFIX_TESTS = ("startswith", "strings.any_prefix_match")
Arguments = tuple[Value, ...]


@dataclass(frozen=True)
class Scope:
    """A point in a rule, with the variables that are declared there."""

    rule: Rule
    variables: Mapping[str, Value] = field(default_factory=dict)

    def place_of(self, node: JsonObject) -> Place:
        location = node.get("location") or self.rule.head.get("location") or {"row": 1, "col": 1}
        return Place(self.rule.source.file, location["row"], location["col"])

    def declaring(self, pattern: Term | None, value: Value) -> "Scope":
        """Returns the scope in which a pattern is assigned. Only a plain variable takes the value."""
        if pattern and pattern["type"] == "var":
            return replace(self, variables={**self.variables, pattern["value"]: value})
        return replace(self, variables={**self.variables, **dict.fromkeys(_variables_in(pattern))})


@dataclass(frozen=True)
class Body:
    """What is known of a body: the scope before each expression and after the last, and its conditions."""

    scopes: list[Scope]
    conditions: Conditions


class Inference:
    """Infers values and conditions in one program, through its helper rules and functions."""

    def __init__(self, program: Program, data: JsonObject) -> None:
        self._program, self._data = program, data
        self._bodies: dict[tuple[Rule, Arguments], Body] = {}
        self._values: dict[tuple[tuple[Rule, ...], Arguments], Value] = {}

    def rule_body(self, rule: Rule, arguments: Arguments = ()) -> Body:
        if (rule, arguments) not in self._bodies:
            scope = Scope(rule)
            for number, parameter in enumerate(rule.head.get("args", ())):
                scope = scope.declaring(parameter, arguments[number] if number < len(arguments) else None)
            # OPA forbids recursion, but a name that is resolved wrongly here must not cause any.
            self._bodies[rule, arguments] = Body([Scope(rule)], {})
            body = self.body(rule.body, scope)
            conditions = body.conditions
            for given, written in self.matched_parameters(rule, arguments):
                conditions = both(conditions, _of_equality(given, written))
            self._bodies[rule, arguments] = Body(body.scopes, conditions)
        return self._bodies[rule, arguments]

    def matched_parameters(self, rule: Rule, arguments: Arguments) -> Iterator[tuple[Value, Constant]]:
        """Yields each argument that must equal a constant, as that of `limit("crm.refund") := 500` must."""
        for parameter, given in zip(rule.head.get("args", ()), arguments, strict=False):
            if parameter["type"] == "string":
                yield given, Constant(parameter["value"], "string", Scope(rule).place_of(parameter))

    def body(self, expressions: list[JsonObject], scope: Scope) -> Body:
        scopes = [scope]
        conditions: Conditions = {}
        for each in expressions:
            if not each.get("negated") and not each.get("with"):
                conditions = both(conditions, self._conditions(each["terms"], scopes[-1]))
            scopes.append(self._after(each, scopes[-1]))
        return Body(scopes, conditions)

    def _after(self, expression: JsonObject, scope: Scope) -> Scope:
        match expression["terms"]:
            case {"symbols": [{"type": "call", "value": [_, *keys, item, domain]}]}:
                return self.iterating(keys[0] if keys else None, item, domain, scope)
            case {"symbols": symbols}:
                return scope.declaring({"type": "array", "value": symbols}, None)
            case [operator, left, right] if name_of(operator) == "assign":
                return scope.declaring(left, None if expression.get("with") else self.value(right, scope))
            case [operator, left, right] if name_of(operator) == "eq" and not expression.get("negated"):
                for variable, other in ((left, right), (right, left)):
                    if variable["type"] == "var" and self._is_free(variable["value"], scope):
                        return scope.declaring(variable, self.value(other, scope))
        return scope

    def _is_free(self, name: str, scope: Scope) -> bool:
        if name in scope.variables:
            return scope.variables[name] is None
        return self._program.global_named(name, scope.rule.source) is None

    def iterating(self, key: Term | None, item: Term, domain: Term, scope: Scope) -> Scope:
        """Returns the scope inside `some key, item in domain`, or inside the same with `every`."""
        whole = self.value(domain, scope)
        keys = Choice(whole.keys) if isinstance(whole, Collection) else None
        return scope.declaring(key, keys).declaring(item, child_of(whole, AnyKey(scope.place_of(item))))

    def value(self, term: Term, scope: Scope) -> Value:
        kind, given = term["type"], term.get("value")
        match kind, given:
            case "string" | "number" | "boolean" | "null", _:
                return Constant(None if kind == "null" else given, kind, scope.place_of(term))
            case "var", _:
                return self.referred([term], scope)
            case "ref", list(steps):
                return self.referred(steps, scope)
            case "array" | "set", list(terms):
                items = tuple(self.value(each, scope) for each in terms)
                return Collection(items if kind == "set" else (None,) * len(items), items)
            case "object", list(pairs):
                keys, items = (tuple(self.value(pair[side], scope) for pair in pairs) for side in (0, 1))
                return Collection(keys, items)
            case "arraycomprehension" | "setcomprehension", {"term": head, "body": body}:
                item = self._yielded(head, self.body(body, scope))
                return Gathered(item) if isinstance(item, Member) else None
            case "call", [operator, *operands]:
                return self._result(operator, operands, scope)
        return None

    def _yielded(self, head: Term, body: Body) -> Value:
        """Returns the value of a rule's or a comprehension's head."""
        value = self.value(head, body.scopes[-1])
        return chosen_by(value, body.conditions) if isinstance(value, Member) else value

    def global_path(self, steps: list[Term], scope: Scope) -> Names | None:
        """Returns the constant start of a reference from `input` or `data`, or None for a local one."""
        if steps[0]["type"] != "var" or steps[0]["value"] in scope.variables:
            return None
        root = self._program.global_named(steps[0]["value"], scope.rule.source)
        return (*root, *constant_start(steps)[1:]) if root else None

    def referred(self, steps: list[Term], scope: Scope) -> Value:
        """Returns the value of a reference."""
        if path := self.global_path(steps, scope):
            last = len(constant_start(steps)) - 1
            value, rest = self._document(path, scope.place_of(steps[last])), steps[last + 1 :]
        elif steps[0]["type"] == "var":
            value, rest = scope.variables.get(steps[0]["value"]), steps[1:]
        else:
            value, rest = self.value(steps[0], scope), steps[1:]
        for step in rest:
            value = self._child(value, step, scope)
        return value

    def _child(self, parent: Value, step: Term, scope: Scope) -> Value:
        if isinstance(key := self.value(step, scope), Constant) and key.type == "string":
            return named_by(parent, key)
        is_named = step["type"] in ("var", "number")
        return child_of(parent, AnyKey((scope.rule, step["value"]) if is_named else scope.place_of(step)))

    def _document(self, path: Names, place: Place) -> Value:
        if path[0] == "input":
            return Member(path[1:], origin=place)
        if not (rules := self._program.rules_at(path)):
            return documents.value_at(self._data, path[1:], place)
        if len({each.path for each in rules}) != 1 or len(rules[0].path) > len(path):
            return None
        value = self._defined_by(rules, ())
        for name in path[len(rules[0].path) :]:
            value = named_by(value, Constant(name, "string", place))
        return value

    def _defined_by(self, rules: list[Rule], arguments: Arguments) -> Value:
        if (key := (tuple(rules), arguments)) not in self._values:
            self._values[key] = None
            self._values[key] = self._value_of_rules(rules, arguments)
        return self._values[key]

    def _value_of_rules(self, rules: list[Rule], arguments: Arguments) -> Value:
        if any(each.has_variable_key for each in rules):
            return None
        part = "value" if "value" in rules[0].head else "key"
        if not all(part in each.head for each in rules):
            return None
        values = tuple(self._yielded(each.head[part], self.rule_body(each, arguments)) for each in rules)
        own = [value for rule, value in zip(rules, values, strict=True) if not rule.is_default]
        match own:
            case [Member() as item] if part == "key":
                return Gathered(item)
            case _ if part == "key":
                return Collection(values, values)
            case [Member() as member]:
                defaults = (value for rule, value in zip(rules, values, strict=True) if rule.is_default)
                return replace(member, defaults=(*member.defaults, *defaults))
        return values[0] if len(values) == 1 else Choice(values)

    def functions(self, operator: Term, scope: Scope) -> list[Rule]:
        """Returns the definitions of the function that is called, which are none for a built-in."""
        path = self.global_path(steps_of(operator), Scope(scope.rule))
        return [each for each in self._program.rules_at(path) if each.path == path] if path else []

    def _result(self, operator: Term, operands: list[Term], scope: Scope) -> Value:
        arguments = tuple(self.value(each, scope) for each in operands)
        if rules := self.functions(operator, scope):
            return self._defined_by(rules, arguments)
        return results.of_call(name_of(operator), arguments)

    def _conditions(self, terms: list[Term] | Term, scope: Scope) -> Conditions:
        """Returns what must hold for an expression to be true."""
        if isinstance(terms, dict):
            if terms.get("type") == "call":
                return self._conditions(terms["value"], scope)
            match self.value(terms, scope) if terms.get("type") == "ref" else None:
                case Member(("action", "descriptor", str()) as path, ()):
                    return {path: TRUE}
            return both(self._of_helper(terms, scope), self._of_lookup(terms, scope))
        operator, *operands = terms
        if name_of(operator) == "assign":  # Its new variables may have the names of rules.
            return self._of_lookup(operands[1], scope)
        name, arguments = name_of(operator), tuple(self.value(each, scope) for each in operands)
        if rules := self.functions(operator, scope):
            has_output = len(arguments) > len(rules[0].head.get("args", ()))
            return {} if has_output else self._of_definitions(rules, arguments)
        found: Conditions = {}
        match arguments:
            case left, right if name in EQUALITIES:
                found = _of_equality(left, right)
            case left, Collection(_, items) if name == MEMBERSHIP:
                found = _condition(left, Choice(items))
            case Member(path, ()), right if name in PREFIX_TESTS:
                prefixes = Choice(right.items) if isinstance(right, Collection) else right
                found = _condition(Member((*path, PREFIX)), prefixes)
        for each in operands:
            found = both(found, self._of_lookup(each, scope))
        return found

    def _of_helper(self, term: Term, scope: Scope) -> Conditions:
        if term.get("type") not in ("var", "ref"):
            return {}
        path = self.global_path(steps_of(term), scope)
        rules = self._program.rules_at(path) if path else []
        # A set or an object that rules gather is defined even when none of them applies.
        if all(each.path == path and "value" in each.head and not each.has_variable_key for each in rules):
            return self._of_definitions(rules, ())
        return {}

    def _of_definitions(self, rules: list[Rule], arguments: Arguments) -> Conditions:
        can_be_true = [each for each in rules if each.head.get("value", {}).get("value") is not False]
        found = either([self._of_definition(each, arguments) for each in can_be_true])
        # An element that a function finds by itself may be another one in each call.
        given = {step for each in arguments if isinstance(each, Member) for step in each.path} | {PREFIX}
        return {
            path: strings
            for path, strings in found.items()
            if not arguments or all(isinstance(step, str) or step in given for step in path)
        }

    def _of_definition(self, rule: Rule, arguments: Arguments) -> Conditions:
        """Returns what holds when this definition gives a value other than false."""
        body = self.rule_body(rule, arguments)
        if rule.head.get("value", {}).get("type") != "call":
            return body.conditions
        return both(body.conditions, self._conditions(rule.head["value"], body.scopes[-1]))

    def _of_lookup(self, term: Term, scope: Scope) -> Conditions:
        """Returns the condition in a term such as `limits[input.action.name]`."""
        found: Conditions = {}
        for key, keys in self.lookups(term["value"], scope) if term.get("type") == "ref" else ():
            found = both(found, _condition(key, keys))
        return found

    def lookups(self, steps: list[Term], scope: Scope) -> Iterator[tuple[Value, Value]]:
        """Yields each key with which a reference looks into a known collection, and the keys there."""
        for number, step in enumerate(steps):
            whole = self.referred(steps[:number], scope) if number else None
            if isinstance(whole, Collection) and step["type"] != "string":
                yield self.value(step, scope), Choice(whole.keys)
            elif isinstance(whole, Gathered) and strings_of(key := self.value(step, scope)):
                yield key, item_of(whole)  # Only a set has strings for keys, and they are its items.


def name_of(operator: Term) -> str:
    return ".".join(constant_start(steps_of(operator)))


def steps_of(term: Term) -> list[Term]:
    return list(term["value"]) if term["type"] == "ref" else [term]


def _of_equality(left: Value, right: Value) -> Conditions:
    match left, right:
        case Constant(str(one)), Constant(str(other)) if one != other:
            return IMPOSSIBLE
    return _condition(left, right) or _condition(right, left)


def _condition(member: Value, allowed: Value) -> Conditions:
    match options_of(member), strings_of(allowed):
        case [Member(path, defaults)], frozenset(strings):
            # A default that passes the test says nothing about the member.
            instead = strings_of(Choice(defaults))
            return {path: strings} if instead is not None and not instead & strings else {}
    return {}


def _variables_in(pattern: Term | None) -> Iterator[str]:
    match pattern:
        case {"type": "var", "value": name}:
            yield name
        case {"type": "array", "value": items}:
            yield from (name for each in items for name in _variables_in(each))
        case {"type": "object", "value": pairs}:
            yield from (name for _, each in pairs for name in _variables_in(each))
