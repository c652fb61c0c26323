"""Holds the events of one streamed Responses call, all of which must agree with its item."""

from collections import defaultdict

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.holdback import Fragments, Frame, HoldbackBuffer
from adapters.formats.openai_responses.tool_names import proposal
from adapters.formats.stream_editor import index_at
from adapters.framing.text_buffer import TextBuffer
from adapters.json_text import JsonObject, object_at, text_at

_COMMAND = "shell_call_command"
ARGUMENT_EVENTS = {
    "function_call_arguments": "arguments",
    "custom_tool_call_input": "input",
    _COMMAND: "command",
}
"""Each subject of events, and the member in which its `done` event repeats the deltas."""
_HOLDING_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


class StreamedCall:
    """The events and the arguments of one call whose item has not ended."""

    def __init__(self, announced: JsonObject) -> None:
        self.frames: list[Frame] = []
        """The frames that open and close the call's item."""
        self._fragments = Fragments()
        self._announced = announced
        self._is_shell = announced.get("type") == "shell_call"
        # Both go by the number of a shell's command. Any other call has one text.
        self._deltas: defaultdict[int, TextBuffer] = defaultdict(TextBuffer)
        self._repeats: list[tuple[int, str]] = []

    def hold(self, frame: Frame) -> None:
        frame.holds += 1
        frame.is_content = True
        self.frames.append(frame)

    def add(self, frame: Frame, subject: str, stage: str, holdback: HoldbackBuffer) -> str:
        """Holds an event from inside the item, and returns the argument text that it brought."""
        frame.is_content = True
        holdback.hold_fragment(frame, self._fragments)
        if subject not in ARGUMENT_EVENTS:
            return ""
        number = self._number_of(frame.body)
        text = text_at(frame.body, "delta" if stage == "delta" else ARGUMENT_EVENTS[subject])
        if stage == "delta" or (subject, stage) == (_COMMAND, "added"):
            self._deltas[number].add(text)
            return text
        self._repeats.append((number, text))
        return ""

    def so_far(self) -> JsonObject:
        """Returns the item of a call that was cut short, with the arguments that had come."""
        if not self._deltas:
            return self._announced
        texts = [str(self._deltas.get(number, "")) for number in range(max(self._deltas) + 1)]
        if self._is_shell:
            return self._announced | {"action": object_at(self._announced, "action") | {"commands": texts}}
        return self._announced | {_key_of(self._announced): texts[0]}

    def check_consistent(self, item: JsonObject) -> None:
        """Raises Malformed if the events disagree with the final item.

        A client may take the name from the first event, and the arguments from the deltas.
        """
        first, last = proposal(self._announced), proposal(item)
        if first is None or last is None or first.name not in ("", last.name):
            raise Malformed("a tool call has two different names")
        if item["type"] not in ("function_call", "custom_tool_call", "shell_call"):
            return
        streamed = {number: str(deltas) for number, deltas in self._deltas.items()}
        if not self._is_shell:
            streamed[0] = streamed.get(0) or text_at(self._announced, _key_of(item))
        is_json = item["type"] == "function_call"
        for number, version in (*streamed.items(), *self._repeats):
            final = _text_of(item, number)
            if version in ("", final) or (is_json and json_text.parse(version) == json_text.parse(final)):
                continue
            raise Malformed("a tool call has two different sets of arguments")

    def release(self, *, is_dropped: bool) -> None:
        """Lifts the holds on the call's events, and drops the events if the call was denied."""
        self._fragments.is_held = False
        self._fragments.edit = Frame.drop if is_dropped else None
        for frame in self.frames:
            frame.holds -= 1
            frame.dropped = is_dropped

    def spread_arguments(self, item: JsonObject) -> None:
        """Writes the item's arguments into each event that repeats them. The first delta carries them all."""
        sent: set[int] = set()

        def edit(frame: Frame) -> None:
            body, frame.changed = frame.body, True
            number = self._number_of(body)
            if isinstance(body.get("delta"), str):
                body["delta"] = "" if number in sent else _text_of(item, number)
                sent.add(number)
            elif body.get("command"):
                body["command"] = _text_of(item, number)
                sent.add(number)
            for holder in (body, object_at(body, "item")):
                holder.update(
                    {name: item[name] for name in _HOLDING_ARGUMENTS if holder.get(name) and name in item}
                )

        self._fragments.edit = self._fragments.edit or edit
        for frame in self.frames:
            edit(frame)

    def _number_of(self, event: JsonObject) -> int:
        return index_at(event, "command_index") if self._is_shell else 0


def _key_of(item: JsonObject) -> str:
    return "input" if item.get("type") == "custom_tool_call" else "arguments"


def _text_of(item: JsonObject, number: int) -> str:
    if item["type"] != "shell_call":
        return text_at(item, _key_of(item))
    commands = object_at(item, "action").get("commands")
    if isinstance(commands, list) and number < len(commands):
        return text_at({"command": commands[number]}, "command")
    return ""
