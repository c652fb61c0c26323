"""Replacing and restoring, in text, in JSON and in every format's stream."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.detection import responses
from proxy.detection.editor import Editor
from proxy.detection.values import edit_text, edit_value
from proxy.detection.vault import Vault
from tests.proxy.detection.test_redaction import EVERY_KIND, OWN, PRIVATE_KEY, TEXTS
from tests.support.model_responses import Reply
from tests.support.sdks import EVERY_API
from tests.support.streams import Editing, cut, guarded_whole, masking, streamed

OFFSETS = st.lists(st.integers(0, 9999), max_size=30)


def json_of(leaves):
    containers = lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=2)  # noqa: E731
    return containers(st.recursive(leaves, containers, max_leaves=4))


def editors(key=b"k"):
    vault = Vault(key)
    return Editor(OWN, dict.fromkeys(EVERY_KIND, "replace"), vault=vault), Editor(OWN, {}, restored=vault)


@settings(max_examples=400)
@given(TEXTS, OFFSETS)
def test_restoring_undoes_replacing_at_any_cut(text, offsets):
    replacing, restoring = editors()
    sent = replacing.text(text)
    assert (sent != text) == bool(OWN.spans(text))
    assert restoring.text(sent) == streamed(restoring.stream(), cut(sent, offsets)) == text


@settings(max_examples=150)
@given(json_of(TEXTS), st.booleans(), OFFSETS)
def test_json_is_restored_as_json(value, is_ascii, offsets):
    replacing, restoring = editors()
    sent = edit_text(json.dumps(value, ensure_ascii=is_ascii), replacing)
    assert json.loads(sent) == edit_value(value, replacing)
    assert json.loads(edit_text(sent, restoring)) == value
    assert json.loads(streamed(responses.stream(restoring), cut(sent, offsets))) == value


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
@settings(max_examples=25)
@given(offsets=OFFSETS)
def test_a_formats_stream_restores_and_then_masks_as_its_whole_response_does(api, offsets):
    replacing, _ = editors()
    sent = replacing.text(f"请发ida@example.org，[13800138000] {PRIVATE_KEY} bo@a.co") + " 4539000177283068"
    editor = masking(restored=replacing.vault)
    events = Editing(api, editor).all(api.events(Reply(cut(sent, offsets))))
    whole = guarded_whole(api, api.whole(Reply([sent])), editor)
    expected = f"请发ida@example.org，[*******8000] {PRIVATE_KEY} bo@a.co ************3068"
    assert api.read(events, stream=True).text == api.read(whole, stream=False).text == expected


def test_one_value_has_one_placeholder_under_one_key():
    first, second, third, rest = (
        editors()[0].text("ida@a.org bo@a.org ida@a.org 2025550147@example.org, ok").split(" ", 3)
    )
    assert first == third == editors()[0].text("ida@a.org")
    assert first not in (second, editors(b"other")[0].text("ida@a.org"))
    assert re.fullmatch(r"\[EMAIL_[a-z]{12}\], ok", rest)


def test_only_this_calls_placeholders_are_restored_however_the_model_dresses_them():
    (replacing, restoring), (another, _) = editors(), editors()
    own, foreign = replacing.text("ida@a.org"), another.text("bo@a.org")
    escaped = own.replace("_", "\\_")
    assert restoring.text(f"{own[1:-1]} {escaped} {foreign}") == f"ida@a.org ida@a.org {foreign}"
