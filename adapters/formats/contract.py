"""What passes between a wire format and the guards, in no format's own terms."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from adapters.errors import Malformed
from adapters.json_text import JsonObject, text_at

MAX_NAME_LENGTH = 256
OWN_MARK = "_sg_"
"""In every id and signature that Sidegate makes up, so that none is taken for a provider's."""
_MOST_ALLOWED = 10**12
_FAILURE = re.compile(
    r"""\s*(?:\w*(?:error|exception)(?: \w+){0,4}:|an error occurred|traceback \(most|(?:错误|失败)[:：]"""
    r"""|\{\s*["'](?:status["']:\s*["'](?:failed|error)["']|error["']:\s*(?:true|["'][^"']|\{\s*["'])))""",
    re.IGNORECASE,
)


def name_at(parent: JsonObject, key: str, what: str) -> str:
    """A model's or a tool's name. A server may trim or skip odd characters, so none is accepted."""
    name = text_at(parent, key)
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise Malformed(
            f"{what} needs a {key!r} of 1 to {MAX_NAME_LENGTH} printable characters, without padding"
        )
    return name


class UrlLayout(NamedTuple):
    """How one server addresses its API, below its base URL."""

    prefix: str = ""
    query: str = ""
    by_deployment: bool = False
    """Azure's way, with the model in the path."""


class PathParams(NamedTuple):
    """What a request's URL says."""

    site: UrlLayout = UrlLayout()
    model: str = ""
    stored_id: str = ""
    endpoint: str = ""
    """The rest of the path, after the prefix and the model."""


@dataclass(slots=True)
class StepResults:
    """How the calls of one turn of the model ended."""

    calls: int = 0
    failures: int = 0
    is_answered: bool = False
    """The model's next turn had no calls."""


@dataclass(slots=True)
class History:
    """What the conversation in a request shows of earlier turns."""

    tools_used: list[str] = field(default_factory=list)
    step_results: list[StepResults] = field(default_factory=list)
    """There is one for each turn in which the model called tools."""
    turns: int = 0
    """Of the model, with or without calls."""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    """The id and the arguments of each of `tools_used`."""
    failed: list[tuple[str, Any]] = field(default_factory=list)
    """The id of each call that failed, and what its result holds."""
    _calls_before_turn: int | None = field(default=None, compare=False, repr=False)

    @property
    def failures(self) -> int:
        return len(self.failed)

    @property
    def steps(self) -> int:
        return len(self.step_results)

    def note_author(self, *, is_model: bool) -> None:
        """Notes whose message comes next. Adjacent messages of the model are one answer."""
        if not is_model:
            if self.step_results and self._calls_before_turn == len(self.calls):
                self.step_results[-1].is_answered = True
            self._calls_before_turn = None
        elif self._calls_before_turn is None:
            self._calls_before_turn = len(self.calls)

    def begin_step(self) -> None:
        self.step_results.append(StepResults())

    def note_failure(self, call_id: object, result: Any) -> None:
        """Counts a failed result for the latest step, since results follow their calls."""
        self.failed.append((str(call_id), result))
        if self.step_results:
            self.step_results[-1].failures += 1

    def note_call(self, name: str, call_id: object, arguments: Any) -> None:
        self.step_results[-1].calls += 1
        self.tools_used.append(name)
        self.calls.append((str(call_id or name), arguments))


def reads_as_failure(result: Any) -> bool:
    """For the APIs that have no flag for it. A result is a text, or parts of which the first is one."""
    if isinstance(result, list) and result and isinstance(result[0], dict):
        result = result[0].get("text")
    return isinstance(result, str) and _FAILURE.match(result, 0, 200) is not None


class Output(NamedTuple):
    """How much a request lets the model write."""

    max_tokens: int = 0
    """For each answer. Zero if it does not say."""
    answers: int = 1


@dataclass(slots=True)
class RequestSummary:
    models: list[str]
    """The one asked for, then any other that the provider may run for it."""
    stream: bool = False
    end_user: str = ""
    tools: list[str] = field(default_factory=list)
    history: History = field(default_factory=History)
    pinned_tools: list[str] = field(default_factory=list)
    """Declared inside the conversation, which signatures cover, so they cannot be hidden."""
    wants_json: bool = False
    stored: list[str] = field(default_factory=list)
    """Ids of what the provider holds. Each must be known to be the caller's."""
    mentioned: list[str] = field(default_factory=list)
    """Other ids that the provider may hold. None may be known to be another caller's."""
    compared: str = ""
    """The id of an earlier call, whose prompt the provider is to compare. It binds the request to nothing."""
    is_bound: bool = False
    """It depends on state that only the upstream which made it can read."""
    has_our_ids: bool = False
    leaves_state: bool = False
    """The ids in its answer can be used in later requests."""
    resumes_after: int | None = None
    """The number of the last event that the caller has of this stream."""


class View(NamedTuple):
    """What of a stream the caller is not shown, because it was fetched only for the guards."""

    hides_usage: bool = False
    resumes_after: int | None = None


@dataclass(slots=True)
class ProposedToolCall:
    name: str
    arguments: Any
    """As the model gave them: JSON text, an object, or nothing."""
    stored_id: str = ""
    """Set if the provider keeps the call, and may show it again."""
    edited: Any = None
    """Set by the guard if the product is to get other arguments. JSON text stays text."""
    has_result: bool = False
    """It is a stored call that has run, so it is not judged again."""


@dataclass(slots=True)
class Usage:
    input: int
    """All of the prompt, cached or not."""
    output: int
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0
    estimated: bool = False
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, which costs more."""
    image_input: int = 0
    """This and the next three are parts of `input` or `output`, which may have prices of their own."""
    image_output: int = 0
    audio_input: int = 0
    audio_output: int = 0


def count_at(parent: object, key: str) -> int:
    count = parent.get(key) if isinstance(parent, dict) else None
    return count if type(count) is int and 0 < count < 2**48 else 0


def allowed_at(parent: JsonObject, key: str) -> int:
    """The most that any server could read a maximum as. Some take 5000.0 and "5000" too. Zero for none."""
    given = parent.get(key)
    if isinstance(given, (int, float, str)):
        with suppress(ValueError, OverflowError):
            return max(0, math.ceil(min(float(given), _MOST_ALLOWED)))
    return 0


Stretch = tuple[int, str]
"""So many characters of a text, and what they become."""


class TextFilter(Protocol):
    """Edits one text that arrives in pieces."""

    def feed(self, text: str) -> list[Stretch]:
        """The text that is now decided. The rest is kept for a later call."""

    def finish(self) -> list[Stretch]: ...


class ResponseFilter(Protocol):
    """Everything that is done to an answer. A format only finds the places to apply it."""

    wants_json: bool
    """The caller's SDK parses the answer's text, so an objection must go elsewhere."""

    def text_filter(self, path: tuple[str, ...] = ()) -> TextFilter:
        """Returns a filter for the model's words, or with a `path` for the text of another member."""

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        """A repeat of earlier text is not counted again."""

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any:
        """Returns a masked copy of any other member, with each value of the type that it had."""

    def for_errors(self) -> "ResponseFilter":
        """Returns a guard that masks what this one would block, so that a failure stays that failure."""

    def remember_input(self, call_id: str, original: JsonObject) -> None:
        """Keeps what a hosted call's input was before it was masked, since the provider may yet run it."""

    async def encrypted(self, originals: JsonObject) -> str:
        """Returns these members in base64, in a form that only this caller's later requests can open."""

    def restored(self, echo: Any) -> Any:
        """What the product itself sent, and the provider shows again."""

    async def check_tool_call(self, call: ProposedToolCall) -> str | None:
        """The sentence that takes the call's place, or None when it may go to the product."""

    async def usable(self, models: list[str]) -> list[bool]: ...

    def keep(self, stored_id: str, owed: list[JsonObject] | None = None) -> None:
        """The provider holds this for the caller. `owed` is what a request that continues it must add."""

    def signed(self, signature: str) -> None:
        """Only the upstream that gave this signature will accept it."""


def mask_at(parent: JsonObject, key: str, guard: ResponseFilter, *, is_repeat: bool = False) -> bool:
    """Masks a whole text in place. True when that changed it."""
    text = text_at(parent, key)
    masked = guard.mask(text, is_repeat=is_repeat)
    if masked == text:
        return False
    parent[key] = masked
    return True


def restore_at(parent: JsonObject, keys: Iterable[str], guard: ResponseFilter) -> bool:
    restored = {key: guard.restored(parent[key]) for key in keys if parent.get(key)}
    changed = any(parent[key] != value for key, value in restored.items())
    parent.update(restored)
    return changed
