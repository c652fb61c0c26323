"""Finds the rules that cannot work as written, given the input's schema and the configuration."""

from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.policy import compiler
from proxy.policy.analysis import documents
from proxy.policy.analysis.syntax import Program
from proxy.policy.analysis.usage import Call, Read, Usage
from proxy.policy.analysis.values import KIND, NAME, STAGE
from proxy.policy.lint.comparisons import ComparisonChecks
from proxy.policy.lint.findings import Finding, Findings
from proxy.policy.lint.members import MemberChecks
from proxy.policy.lint.names import NameChecks
from proxy.policy.lint.tools import KnownTools
from proxy.policy.lint.totals import TotalChecks
from proxy.policy.lint.values import ValueChecks


def findings_in(files: compiler.Files, input_schema: JsonObject, config: Config | None) -> list[Finding]:
    """Returns what is wrong in rules that compile. Without a configuration, only the input is known."""
    usage, found = Usage(Program(compiler.with_the_stock(files)), documents.data_in(files)), Findings()
    reads = [each for each in usage.reads if each.place.file in files and _can_apply(each)]
    calls = [each for each in usage.calls if each.place.file in files and _can_apply(each)]
    tools = KnownTools(config, calls) if config else None
    members, names = MemberChecks(input_schema, tools), NameChecks(tools) if tools else None
    if names:  # What a rule reads of a misspelt tool would only give a second, misleading message.
        reads = [each for each in reads if not names.is_about_a_typo(each.conditions)]
    totals = TotalChecks(tools, reads) if tools else None
    comparisons = ComparisonChecks(members, calls)
    for read in reads:
        members.check(read, found)
        comparisons.check_items(read, found)
        if totals:
            totals.check(read, found)
    agents = config.agents if config else {}
    delegators = {name for name, each in agents.items() if set(each.delegates_to) - {name}}
    for checks in (comparisons, ValueChecks(members, names, delegators)):
        for call in calls:
            checks.check(call, found)
    return found.in_every_context()


def _can_apply(use: Read | Call) -> bool:
    """Returns false where a helper is about one action or call, and the rule that uses it about another."""
    return all(
        strings
        for path, strings in use.conditions.items()
        if path in (KIND, NAME, STAGE) or (path[:2] == ("context", "history") and path[3:] == ("tool",))
    )
