"""Assembles the streamed fragments of Chat Completions into whole tool calls."""

from dataclasses import dataclass, field

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.formats.openai_chat.response import LEGACY
from adapters.formats.stream_editor import MAX_PARTS, index_at
from adapters.framing.text_buffer import TextBuffer
from adapters.json_text import JsonObject, filled_at, object_at, text_at

_ARGUMENTS_KEY = {"function": "arguments", "custom": "input"}
_LEGACY_INDEX = -1


@dataclass(slots=True)
class _Draft:
    kind: str = ""
    name: str = ""
    arguments: TextBuffer = field(default_factory=TextBuffer)
    members: JsonObject = field(default_factory=dict)
    """The id, the type, and whatever else the server put on the call."""


class CallAssembler:
    """Joins the fragments of one choice's calls, in each of the ways that servers send them."""

    def __init__(self, first_index: int) -> None:
        self._next_index = first_index
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}
        self.irregular = False
        """Whether a client that joins fragments by index would arrive at other calls than these."""

    def add(self, fragment: JsonObject) -> str:
        """Takes the next fragment, and returns the argument text that it brought."""
        if fragment.get("type") == LEGACY and fragment.keys() != {"type", "function"}:
            fragment = fragment | {"type": "function"}  # It is in `tool_calls`, where a client goes by index.
        draft = self._draft_for(fragment)
        if fragment.get("id") and "id" in draft.members:
            self.irregular = True
        for key, value in fragment.items():
            if value and key not in ("index", *_ARGUMENTS_KEY):
                draft.members.setdefault(key, value)
        text = ""
        for kind, arguments_key in _ARGUMENTS_KEY.items():
            if part := filled_at(fragment, kind):
                if draft.kind not in ("", kind):
                    raise Malformed("a tool call has both 'function' and 'custom'")
                draft.kind = kind
                self._add_name(draft, text_at(part, "name"))
                text = self._add_arguments(draft, part.get(arguments_key))
        return text

    def calls(self) -> list[JsonObject]:
        """Returns the calls so far, in the form that a whole message gives them."""
        calls = []
        for draft in self._drafts:
            if not (draft.kind or "id" in draft.members):  # Its fragments were all blank.
                self.irregular = True
                continue
            kind = draft.kind or "function"
            arguments = str(draft.arguments) or ("{}" if kind == "function" else "")
            calls.append(
                {"type": kind, **draft.members, kind: {"name": draft.name, _ARGUMENTS_KEY[kind]: arguments}}
            )
        return calls

    def _draft_for(self, fragment: JsonObject) -> _Draft:
        legacy = fragment.get("type") == LEGACY
        index = _LEGACY_INDEX if legacy else index_at(fragment)
        draft = self._by_index.get(index)
        call_id = text_at(fragment, "id")
        # Some servers put every call at index 0. Only a new id tells them apart.
        is_same_id = draft is not None and (not call_id or draft.members.get("id", call_id) == call_id)
        # Others give neither index nor id, and then a name after arguments starts the next call.
        is_unmarked = not call_id and not legacy and fragment.get("index") is None
        is_next = is_unmarked and draft and draft.arguments and object_at(fragment, "function").get("name")
        if draft and is_same_id and not is_next:
            return draft
        if len(self._drafts) >= MAX_PARTS:
            raise TooLarge(f"the answer has more than {MAX_PARTS} tool calls")
        if not legacy:
            self.irregular |= fragment.get("index") != self._next_index
            self._next_index += 1
        draft = self._by_index[index] = _Draft()
        self._drafts.append(draft)
        self.irregular |= _LEGACY_INDEX in self._by_index and len(self._drafts) > 1
        return draft

    def _add_name(self, draft: _Draft, name: str) -> None:
        if name and draft.name:
            self.irregular = True
        if name != draft.name:
            draft.name += name

    def _add_arguments(self, draft: _Draft, arguments: object) -> str:
        if arguments is None or arguments == "":
            return ""
        if not isinstance(arguments, str):
            self.irregular = True
            arguments = json_text.dump(arguments).decode()
        draft.arguments.add(arguments)
        return arguments
