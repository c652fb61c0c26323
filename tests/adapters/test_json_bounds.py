"""The count of values, which is taken before a text is parsed. The bound is lowered to keep texts short."""

import json
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters import json_bounds, json_text
from adapters.errors import Malformed, TooLarge
from adapters.tools import http_arguments

AWKWARD = st.text('"\\,[{a😀\n', max_size=8)
DOCUMENTS = st.recursive(
    AWKWARD | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(AWKWARD, inner), max_leaves=12
)


def separators_of(value):
    if not isinstance(value, list | dict):
        return 0
    inside = value.values() if isinstance(value, dict) else value
    return max(1, len(value)) + sum(map(separators_of, inside))


@given(DOCUMENTS, st.integers(1, 9), st.booleans())
def test_only_separators_outside_strings_count_wherever_the_text_is_sliced(document, length, is_text):
    text = json.dumps([document], ensure_ascii=False)
    source, count = text if is_text else text.encode(), separators_of([document])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_bounds, "_SLICE", length)
        patch.setattr(json_bounds, "MAX_VALUES", count)
        json_bounds.check_value_count(source)
        patch.setattr(json_bounds, "MAX_VALUES", count - 1)
        with pytest.raises(TooLarge):
            json_bounds.check_value_count(source)


@pytest.mark.parametrize("item", [b"1,", b"[],", b"{},", b'"a",', b'",",', b'"a":1,', b'"\\"\\\\",', b'","'])
def test_a_text_is_read_only_until_it_is_past_the_bound(item, monkeypatch):
    read, slices = [], json_bounds._slices
    monkeypatch.setattr(json_bounds, "_slices", lambda source: (read.append(1) or e for e in slices(source)))
    body = b"[" + item * (8 * json_bounds.MAX_VALUES)
    with pytest.raises(TooLarge, match="more than 1000000 values"):
        json_text.parse(body)
    assert len(read) * json_bounds._SLICE < len(body) / 2


@given(st.lists(st.sampled_from([*"%+\\=&xu5Cé", "%2C", "%e4%b8%ad", "%E4", "%00"])), st.integers(3, 8))
def test_a_form_is_decoded_as_the_standard_library_does_wherever_it_is_sliced(pieces, length):
    text = "a=" + "".join(pieces).replace("&", "&a=")
    properties = {"a": {"type": "array"}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(http_arguments, "_SLICE", length)
        try:
            values = [value for _, value in parse_qsl(text, keep_blank_values=True, errors="strict")]
        except UnicodeError:
            with pytest.raises(Malformed, match="not UTF-8"):
                http_arguments.read_form(text, properties)
        else:
            assert http_arguments.read_form(text, properties) == {"a": values}
