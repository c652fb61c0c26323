"""The keys that every outside classifier has: a guardrail, and the Presidio analyzer."""

from typing import Literal

from proxy.config.section import Section
from proxy.config.sections.breaker import Breaker
from proxy.config.values import Duration, Rate, RateValue

ANALYZER = "analyzer"
"""The name of the Presidio analyzer in flags, metrics and breakers."""


class Classifier(Section):
    """The limits within which a classifier is called, and what happens when it gives no verdict."""

    timeout: Duration = 10.0
    breaker: Breaker = Breaker()
    pace: RateValue = Rate(1000, 1.0, "1000/s")
    on_failure: Literal["refuse", "flag"] = "refuse"


def unchecked_flag(name: str) -> str:
    """Returns the flag of a request whose text this classifier failed to read."""
    return f"{name}:unchecked"
