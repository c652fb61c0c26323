"""Masks the text of a model's response, and turns its placeholders back into values."""

from dataclasses import replace
from functools import reduce
from typing import Any

from adapters.formats.contract import TextFilter
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.detection import responses
from proxy.detection.editor import Editor
from proxy.detection.scanner import Scanner
from proxy.detection.values import edit_value, label_of
from proxy.features.redaction.editors import incoming_editor

_MAX_REMEMBERED = 4096


class ResponseMasker:
    """The `TextMasker` of one attempt. It shows the attempt's listener each text before it masks it."""

    def __init__(self, flow: Flow, attempt: Attempt, scanner: Scanner) -> None:
        self._flow, self._attempt, self._scanner = flow, attempt, scanner
        self._listener = attempt.listener
        self._made: Editor | None = None
        self._counted: set[int] = set()

    @property
    def _editor(self) -> Editor:
        """The editor, which is made late because the analyzer may yet have to read the response."""
        self._made = self._made or incoming_editor(self._flow, self._attempt, self._scanner, "to_caller")
        return self._made

    def text_filter(self, path: tuple[str, ...] = ()) -> TextFilter:
        edit = responses.stream(self._editor, _label_for(path))
        return self._listener.listening_to(edit) if self._listener and not path else edit

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        if self._listener and not is_repeat:
            self._listener.add(text)
        if not text or not (editor := self._editor).may_hold(text):
            return text
        return responses.text(editor.uncounted() if is_repeat else editor, text)

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any:
        """Masks any other member. A stream may repeat one in many events, and its values are counted once."""
        editor, label, request = self._editor, _label_for(path), self._flow.request
        if editor.is_idle or (isinstance(value, str) and not editor.may_hold(value, label)):
            return value
        if (seen := hash(str(value))) in self._counted:
            editor = editor.uncounted()
        elif (
            isinstance(request, ModelRequest)
            and request.summary.stream
            and len(self._counted) < _MAX_REMEMBERED
        ):
            self._counted.add(seen)
        return responses.data(editor, value, label)

    def mask_output(self, given: Any) -> Any:
        return self.mask(given) if isinstance(given, str) else responses.data(self._editor, given)

    def mask_own(self, value: Any) -> Any:
        return edit_value(value, self._editor)

    def mask_notice(self, text: str) -> str:
        return self._editor.text(text)

    def for_errors(self) -> "ResponseMasker":
        masker, actions = ResponseMasker(self._flow, self._attempt, self._scanner), self._editor.actions
        masker._made = replace(
            self._editor,
            actions={kind: "mask" if each == "block" else each for kind, each in actions.items()},
        )
        return masker


def _label_for(path: tuple[str, ...]) -> str:
    """Returns the label that the names of a member and of its parent give to its value."""
    return reduce(lambda outer, name: label_of(name, outer), path[-2:], "")
