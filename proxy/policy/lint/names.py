"""Checks the names of tools, labels and flags that rules compare with the input."""

from collections.abc import Collection

from proxy import discovery
from proxy.config import data_labels
from proxy.config.sections.classifier import ANALYZER, unchecked_flag
from proxy.policy.analysis.values import KIND, NAME, AnyKey, Conditions, Path
from proxy.policy.lint.findings import Doubt
from proxy.policy.lint.tool_names import ToolNames
from proxy.policy.lint.tools import KnownTools
from proxy.policy.lint.typos import advice_for, typo_of

_OWN_FLAGS = (
    *("duplicate", "untrusted", "instruction_override", "invisible_characters", "memory_not_shared"),
    unchecked_flag(ANALYZER),
)


class NameChecks:
    """The checks of the names that one configuration defines."""

    def __init__(self, tools: KnownTools) -> None:
        self._config, self._tools = tools.config, ToolNames(tools)
        self._data_labels = data_labels.given_in(self._config)
        self._context_labels = {label for each in self._config.tools.values() for label in each.context}

    def fault_in(self, path: Path, name: str, beside: Collection[str], conditions: Conditions) -> str | None:
        """Returns why the member at the path is never this name. The rule also accepts the names `beside`."""
        match path:
            case ("action", "name") if "tool" in conditions.get(KIND, {"tool"}):
                return self._tools.fault_in(name, beside)
            case ("context", "tools_used", AnyKey()):
                return self._tools.fault_in(name, beside)
            case ("context", "history", AnyKey(), "tool"):
                return self._tools.fault_in(name, beside) or self._tools.outside_history(name, beside)
            case ("context", "data_labels", AnyKey()) | ("action", "descriptor", "data_labels", AnyKey()):
                return _unknown(name, self._data_labels, "data label")
            case ("action", "descriptor", "refuse_labels", AnyKey()) | ("upstreams", _, _, AnyKey()):
                return _unknown(name, self._data_labels | data_labels.refused_in(self._config), "data label")
            case ("context", "labels", AnyKey()) if name in self._data_labels - self._context_labels:
                return Doubt(f"`{name}` is a data label, and those are in `input.context.data_labels`")
            case ("context", "labels", AnyKey()) | ("action", "descriptor", "context", AnyKey()):
                return _misspelt(name, self._context_labels, beside, "context label")
            case ("context", "flags", AnyKey()):
                return None if name in _OWN_FLAGS else self._of_a_guardrail(name, _OWN_FLAGS)
            case ("action", "response_flags", AnyKey()) | ("agent", "refuse_flags", AnyKey()):
                return self._of_a_guardrail(name, ())
            case ("action", "upstream"):
                return _misspelt(name, self._config.upstreams, beside, "upstream")
            case ("agent", "id"):
                return _misspelt(name, self._config.agents, beside, "agent")
        return None

    def fault_in_prefix(self, path: Path, prefix: str) -> str | None:
        """Returns why the member at the path never has this start."""
        match path:
            case ("action", "name") | ("context", "tools_used", _) | ("context", "history", _, "tool"):
                return self._tools.fault_in_prefix(prefix)
            case ("context", "flags", _) | ("action", "response_flags", _) if ":" in prefix:
                name = prefix.partition(":")[0]
                return None if name == ANALYZER else _unknown(name, self._config.guardrails, "guardrail")
        return None

    def is_about_a_typo(self, conditions: Conditions) -> bool:
        """Returns whether the conditions name a tool, as the action or in the history, that is misspelt."""
        faults = (
            self._tools.fault_in(name, names)
            for path, names in conditions.items()
            if path == NAME or (path[:2] == ("context", "history") and path[3:] == ("tool",))
            for name in names
        )
        return any(each and not isinstance(each, Doubt) for each in faults)

    def _of_a_guardrail(self, flag: str, others: Collection[str]) -> str | None:
        name, colon, category = flag.partition(":")
        guardrails = self._config.guardrails
        if name not in guardrails:
            if flag in self._data_labels:
                return f"`{flag}` is a data label, and those are in `input.context.data_labels`"
            if colon and name != ANALYZER:
                return _unknown(name, guardrails, "guardrail")
            return _unknown(flag, [*guardrails, *others], "flag")
        for check in discovery.members("config_checks", "category_fault") if colon else ():
            if fault := check(guardrails[name], category):
                return f"unknown flag `{flag}`: {fault}"
        return None


def _unknown(name: str, known: Collection[str], noun: str) -> str | None:
    return None if name in known else f"unknown {noun} `{name}`; {advice_for(name, known, f'{noun}s')}"


def _misspelt(name: str, known: Collection[str], beside: Collection[str], noun: str) -> str | None:
    """Returns the fault of a name that need not be in this configuration, if it is a typo of one that is."""
    meant = None if name in known else typo_of(name, (each for each in known if each not in beside))
    return meant and f"unknown {noun} `{name}`; did you mean `{meant}`?"
