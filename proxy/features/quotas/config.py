"""The keys that say how much a caller may use: limits, pacing, prices, budgets and runaway guards."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from proxy.config.section import Count, Money, Section
from proxy.config.sections.calls import Callers, Calls, Dimensions
from proxy.config.values import Duration, Name, RateValue, Share, TimeZone, Wait, one_or_more

Payer = Literal["agent", "tenant", "user"]
ImageKind = Annotated[str, Field(pattern=r"^([a-z]+|([a-z]+ )?(\d+x\d+|\d+[kK]))$")]
"""A quality such as `hd`, a size such as `1024x1024`, or both, as in `hd 1024x1024`."""

RECENT_CALLS = 64
"""The number of earlier calls that are searched for an identical one, which makes a call a repeat."""


class Limit(Section):
    """One entry of `limits`."""

    per: Dimensions = []
    only: Calls | None = None
    unless: Calls | None = None
    requests: RateValue | None = None
    tokens: RateValue | None = None
    concurrent: Count | None = None
    burst: Count | None = None


class Pace(Section):
    """The keys under an upstream's `pace`."""

    requests: RateValue
    burst: Count = 1
    wait: Wait = 2.0


class Price(Section):
    """A model's prices. Each is for a million tokens, unless its key names another unit."""

    input: Money | None = None
    output: Money | None = None
    cached: Money | None = None
    cache_write: Money | None = None
    cache_write_1h: Money | None = None
    cache_storage: Money | None = None
    image_input: Money | None = None
    image_output: Money | None = None
    audio_input: Money | None = None
    audio_output: Money | None = None
    per_image: Money | Annotated[dict[ImageKind, Money], Field(min_length=1)] | None = None
    per_million_characters: Money | None = None
    per_audio_minute: Money | None = None
    per_search: Money | None = None
    batch: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        given = {key for key, price in self if price is not None and key != "batch"}
        of_tokens = {key for key in given if not key.startswith("per_")}
        if (of_tokens or not given) and not of_tokens >= {"input", "output"}:
            raise ValueError("give both `input` and `output`, or only prices that begin with `per_`")
        return self


class Downgrade(Section):
    """The cheaper model that serves once a share of a budget is spent."""

    at: Share = 0.8
    to: Name


class Allowance(Section):
    """The money that may be spent in a day and in a month. An agent's own `budget` has these keys."""

    daily: Money | None = None
    monthly: Money | None = None
    downgrade: Downgrade | None = None


class Budget(Allowance):
    """One entry of `budgets`: an allowance, and the callers that it applies to."""

    per: Annotated[list[Payer], BeforeValidator(one_or_more)] = []
    only: Callers | None = None
    unless: Callers | None = None


class Spend(Section):
    """The keys under `spend`."""

    time_zone: TimeZone = "UTC"
    list_prices: bool = True
    retention: Duration = 400 * 86400.0


class Runaway(Section):
    """The guards that stop a session which runs away. Zero turns a guard off."""

    steps: int = Field(default=0, ge=0)
    tokens: int = Field(default=0, ge=0)
    repeats: int = Field(default=0, ge=0, le=RECENT_CALLS)
    failures: int = Field(default=8, ge=0)

    def joined(self, other: Self) -> Self:
        """Returns the guards that stop whatever either of the two would."""
        lowest = {key: min(filter(None, (own, getattr(other, key))), default=0) for key, own in self}
        return self.model_copy(update=lowest)
