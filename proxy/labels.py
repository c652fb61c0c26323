"""Label values for what a caller may have named. Each is text of the configuration or of the policy."""

import re
from functools import cached_property, lru_cache

from proxy.config.schema import Config
from proxy.config.values import matches_any
from proxy.metrics import OTHER
from proxy.policy import compiler

_SIDEGATES_OWN = ("DENIED", "CONFIRMATION_REQUIRED")
_CODE = re.compile(rb'"([A-Z][A-Z0-9_]{1,63})"')


class Labels:
    def __init__(self, config: Config, policy_files: compiler.Files) -> None:
        self._config = config
        self._policy_files = policy_files
        self.of_model = lru_cache(1024)(self._of_model)

    def _of_model(self, agent: str, name: str) -> str:
        """Its name if the configuration has it, or else the grant that it matches."""
        granted = self._config.agents[agent].models
        if name in self._config.models or name in granted:
            return name
        return next((each for each in granted if matches_any([each], name)), OTHER)

    def of_rule(self, code: str) -> str:
        """A rule may build its code from the input."""
        return code if code in self._spelt_out else OTHER

    @cached_property
    def _spelt_out(self) -> set[str]:
        files = (*compiler.stock_files().items(), *self._policy_files.items())
        found = (each for name, text in files if name.endswith(".rego") for each in _CODE.findall(text))
        return {*_SIDEGATES_OWN, *(each.decode() for each in found)}
