"""All that a sidecar with one configuration would remember from call to call."""

import math
from collections.abc import Hashable
from functools import cached_property

from proxy.config.schema import Config
from proxy.policy import history
from proxy.policy.decision import Engine
from proxy.simulation.state.histories import SimulatedHistories
from proxy.simulation.state.labels import SimulatedLabels
from proxy.simulation.state.table import ExpiringTable
from proxy.simulation.state.totals import SimulatedTotals
from proxy.simulation.state.untrusted import UntrustedContent
from proxy.tools.catalog import Catalog

CAPACITY = 500_000
"""The most items that each kind of state keeps in a command."""
_CAPACITY_IN_A_SIDECAR = 20_000


class State:
    """The totals, histories and data labels under one configuration. They start empty."""

    def __init__(
        self,
        config: Config,
        catalog: Catalog,
        engine: Engine,
        *,
        recorded_under: Config | None = None,
        complete_since: float = -math.inf,
    ) -> None:
        """The records are taken to be of a sidecar with the configuration `recorded_under`, or this one.

        Calls before the time `complete_since` may be missing. If that is infinite, the records are only a
        sample. A fact that both configurations define alike is then the recorded one.
        """
        self.config, self.catalog, self.engine = config, catalog, engine
        self.is_of_a_sample, then = complete_since == math.inf, recorded_under or config
        capacity = _CAPACITY_IN_A_SIDECAR if self.is_of_a_sample else CAPACITY
        self.totals = SimulatedTotals(config, catalog, capacity, complete_since)
        self.histories = SimulatedHistories(capacity, complete_since)
        self.labels = SimulatedLabels(config, capacity, complete_since)
        self.untrusted = UntrustedContent(catalog)
        self.approvals = ExpiringTable[bool](capacity)
        """The approvals whose call has been counted. One call may have many records."""
        self.keeps_history = history.is_kept(config, engine)
        self.totalled_alike = {name for name, each in config.totals.items() if then.totals.get(name) == each}
        self.remembers_alike = _remembered_in(config).items() <= _remembered_in(then).items()
        self.labelled_alike = {x for x in self.labels.given if _givers(config, x) == _givers(then, x)}
        self.definitions = (
            config.totals,
            _remembered_in(config),
            {x: _givers(config, x) for x in self.labels.given},
        )
        """The settings that decide what an earlier call leaves behind, even one that is not known."""

    @cached_property
    def memory(self) -> float:
        """The seconds for which a call bears directly on later ones. It is zero if nothing is remembered."""
        of_sessions = history.SESSION_KEPT_FOR if self.keeps_history or self.labels.given else 0.0
        return max([of_sessions, *(each.window for each in self.config.totals.values())])


def _remembered_in(config: Config) -> dict[str, Hashable]:
    return {key: each.remember.model_dump_json() for key, each in config.tools.items() if each.remember}


def _givers(config: Config, label: str) -> list[set[str]]:
    sections = config.tools, config.knowledge.collections
    return [{name for name, each in section.items() if label in each.data_labels} for section in sections]
