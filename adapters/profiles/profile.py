"""The fields of a model profile, and the form in which a table row or a configuration key sets some."""

from dataclasses import dataclass, replace
from typing import Literal, TypedDict

CapKey = Literal["max_tokens", "max_completion_tokens"]


class Overrides(TypedDict, total=False):
    """New values for some of the fields of a `ModelProfile`."""

    cap_key: CapKey
    always_moves_cap: bool
    takes_stream_usage: bool
    has_responses: bool
    drop: tuple[str, ...]
    max_output_tokens: int


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """The abilities of one model at one server. The defaults suit a server about which nothing is known."""

    cap_key: CapKey = "max_tokens"
    """The key under which the model reads its output cap in Chat Completions."""
    always_moves_cap: bool = False
    """Whether a caller's own cap moves to `cap_key` even in a request that is not capped or rerouted."""
    takes_stream_usage: bool = True
    """Whether a stream may be asked to report its usage."""
    has_responses: bool | None = None
    """Whether the model is served on the Responses API. It is None if only a request can show that."""
    drop: tuple[str, ...] = ()
    """The top-level keys that are removed from the caller's request, before any translation."""
    max_output_tokens: int | None = None
    """The most tokens that the model writes in one response, if its maker has published that."""

    def overridden(self, overrides: Overrides) -> "ModelProfile":
        """Returns a copy with these values. Keys to drop add up, because each source has its own reason."""
        drop = tuple(dict.fromkeys(self.drop + overrides.get("drop", ())))
        return replace(replace(self, **overrides), drop=drop)
