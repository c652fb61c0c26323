"""The built-in facts about models. Every row that matches applies, and a later row overrides an earlier."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Unpack

from adapters.profiles.profile import ModelProfile, Overrides


class Row(NamedTuple):
    """The overrides for the models whose id and host match these patterns, in which `*` is any text."""

    model: str
    host: str
    overrides: Overrides


def row(model: str = "*", host: str = "*", **overrides: Unpack[Overrides]) -> Row:
    return Row(model, host, overrides)


ROWS = (
    # OpenAI's newer models reject `max_tokens`, and many other servers ignore its successor.
    row(host="*.openai.com", cap_key="max_completion_tokens"),
    row(host="*.azure.com", cap_key="max_completion_tokens"),
    # The price list has only context windows, which are several times as large as these.
    row("gpt-4o*", max_output_tokens=16_384),
    row("gpt-4.1*", max_output_tokens=32_768),
    row("gpt-5*", max_output_tokens=128_000),
    row("gpt-5-pro*", max_output_tokens=272_000),
    row("o1*", max_output_tokens=100_000),
    row("o3*", max_output_tokens=100_000),
    row("o4-mini*", max_output_tokens=100_000),
    row("claude-*", max_output_tokens=128_000),
    row("gemini-2*", max_output_tokens=65_536),
    row("gemini-3*", max_output_tokens=65_536),
)


def built_in_profile(model_id: str, hosts: Sequence[str] = ("",)) -> ModelProfile:
    """Returns the profile that the table gives a model at a server that goes by these host names.

    The id is matched in lower case, and without the maker's name that a gateway or Bedrock puts before it.
    """
    name = model_id.lower().rpartition("/")[2].rpartition("anthropic.")[2]
    profile = ModelProfile()
    for each in ROWS:
        if fnmatchcase(name, each.model) and any(fnmatchcase(host, each.host) for host in hosts):
            profile = profile.overridden(each.overrides)
    return profile
