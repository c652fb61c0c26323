"""Keeps metric labels bounded: a label's value comes from the configuration or the policy, never a caller."""

import re
from functools import cached_property, lru_cache

from proxy.config.schema import Config
from proxy.config.values import matches_any
from proxy.metrics import OTHER
from proxy.policy import compiler

_BUILT_IN_CODES = ("DENIED", "CONFIRMATION_REQUIRED")
_CODE = re.compile(rb'"([A-Z][A-Z0-9_]{1,63})"')


class Labels:
    """Maps model names and reason codes to label values, for one revision of the configuration."""

    def __init__(self, config: Config, policy_files: compiler.Files) -> None:
        self._config = config
        self._policy_files = policy_files
        self.of_model = lru_cache(1024)(self._of_model)

    def _of_model(self, agent: str, name: str) -> str:
        """Returns the model's name if the configuration has it, or else the grant pattern that it matches."""
        granted = self._config.agents[agent].models
        if name in self._config.models or name in granted:
            return name
        return next((each for each in granted if matches_any([each], name)), OTHER)

    def of_rule(self, code: str) -> str:
        """Returns the code if the Rego has it as a literal, or else OTHER.

        A rule may build a code from input.
        """
        return code if code in self._literal_codes else OTHER

    @cached_property
    def _literal_codes(self) -> set[str]:
        files = (*compiler.stock_files().items(), *self._policy_files.items())
        found = (each for name, text in files if name.endswith(".rego") for each in _CODE.findall(text))
        return {*_BUILT_IN_CODES, *(each.decode() for each in found)}
