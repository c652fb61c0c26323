"""JSON in a response stays valid and keeps its types, whole and streamed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters import json_text
from proxy.detection import patterns, responses
from proxy.detection.scanner import Scanner
from proxy.detection.values import label_of
from tests.proxy.detection.test_placeholders import OFFSETS, editors, json_of
from tests.proxy.detection.test_redaction import EVERY_KIND, OWN, PRIVATE_KEY, TEXTS
from tests.support.streams import cut, masking, streamed

NUMBERS = st.sampled_from([13800138000, -13800138000, 13800138000.0, 4539000177283068, 0.5, 1e21, True, None])
MEMBERS = st.dictionaries(st.sampled_from(["phone", "card", "ssn", "id"]), NUMBERS | st.just(536904399))
SURROUNDINGS = [
    ("", ""),
    ('Here is the 5" record:\n```json\n', "\n```\nDone."),
    ("Sure, here it is. ", " Anything else?"),
    ("结果如下：", "。"),
]


def at_every_cut(editor, text, label=""):
    whole = responses.text(editor, text, label)
    for pieces in (text, *(cut(text, [offset]) for offset in range(len(text)))):
        assert streamed(responses.stream(editor, label), pieces) == whole
    return whole


def types_of(value):
    if isinstance(value, dict | list):
        return type(value), [
            types_of(each) for each in (value.values() if isinstance(value, dict) else value)
        ]
    return type(value)


def members_in_order(text):
    """Parses JSON with positions for keys, since two keys can have one mask and a dict keeps only one."""
    return json.loads(text, object_pairs_hook=lambda pairs: {at: pair[1] for at, pair in enumerate(pairs)})


@pytest.mark.parametrize(("before", "after"), SURROUNDINGS)
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('{"phone": 13800138000}', '{"phone":        8000}'),
        ('{"phone":2025550147,"n":7}', '{"phone":       147,"n":7}'),
        ('{"phone": 13800138000.0 }', '{"phone":        8000.0 }'),
        ('{"ssn": 536904399\n}', '{"ssn":         0\n}'),
        ('[{"phones": [13800138000, 13900139000]}]', '[{"phones": [       8000,        9000]}]'),
        ('{"a": "call [13800138000], \\"ok\\""}', '{"a": "call [*******8000], \\"ok\\""}'),
        ('{"a": "{\\"phone\\": 13800138000}"}', '{"a": "{\\"phone\\":        8000}"}'),
        ('{\n // hers\n "phone": 13800138000,\n}', '{\n // hers\n "phone":        8000,\n}'),
    ],
)
def test_a_masked_number_stays_a_number(before, written, expected, after):
    assert at_every_cut(masking(), before + written + after) == before + expected + after


@pytest.mark.parametrize(
    "text",
    [
        "13800138000",
        "Ask Li [13800138000] today",
        "[13800138000](tel:13800138000)",
        '{"phone": 138 0013 8000}',
        "{phone: 13800138000}",
        "phone = 13800138000",
    ],
)
def test_a_number_outside_json_gets_asterisks(text):
    assert at_every_cut(masking(), text) == masking().text(text) != text


def test_an_operators_pattern_cannot_mask_the_syntax():
    editor = masking(["pay"], Scanner([patterns.PatternDetector("pay", r"pay.*tip")]))
    masked = at_every_cut(editor, '{"pay": [-1200, 1.5, "a\\"b", true, null], "tips": 1}')
    assert json.loads(masked) == {"***": [0, 0.0, '*"*', True, None], "***s": 1}


@pytest.mark.parametrize(("before", "after"), SURROUNDINGS)
def test_a_restored_value_is_escaped_only_inside_a_string(before, after):
    replacing, restoring = editors()
    placeholder = replacing.text(PRIVATE_KEY)
    restored = at_every_cut(restoring, f'{before}{{"key": "{placeholder}"}}{after} {placeholder}')
    assert restored == f"{before}{json.dumps({'key': PRIVATE_KEY})}{after} {PRIVATE_KEY}"


@settings(max_examples=120)
@given(json_of(TEXTS | NUMBERS | MEMBERS), st.booleans(), st.sampled_from(SURROUNDINGS), OFFSETS)
def test_masked_json_keeps_its_types_at_any_cut(value, is_ascii, surroundings, offsets):
    (before, after), editor = surroundings, masking(EVERY_KIND, OWN)
    text = before + json.dumps(value, ensure_ascii=is_ascii, indent=is_ascii or None) + after
    whole = responses.text(editor, text)
    assert len(whole) == len(text)
    assert streamed(responses.stream(editor), cut(text, offsets)) == whole
    assert types_of(members_in_order(whole[len(before) : len(whole) - len(after)])) == types_of(value)
    assert types_of(responses.data(editor, value)) == types_of(value)


@settings(max_examples=150)
@given(
    st.lists(TEXTS | st.sampled_from([*'{}[]":,', '"phone": ', "true", "[EMAIL_"]), max_size=6).map("".join),
    OFFSETS,
)
def test_what_should_have_been_json_is_the_same_at_any_cut(text, offsets):
    editor = masking(EVERY_KIND, OWN)
    assert streamed(responses.stream(editor), cut(text, offsets)) == responses.text(editor, text)


def test_parsed_data_is_masked_by_its_keys_and_keeps_its_types():
    written = (
        '{"phone":[2025550147,"2025550147",13800138000.0],"card":6217000055318744024,"size":1.50,"a":null}'
    )
    expected = '{"phone":[147,"******0147",8000.0],"card":4024,"size":1.50,"a":null}'
    assert json_text.dump(responses.data(masking(), json_text.parse(written))).decode() == expected
    assert at_every_cut(masking(), "2025550147", label_of("phone")) == "******0147"


@pytest.mark.parametrize("key", ["stdout", "content", "output", "code", "data", "result", "a_new_member"])
@pytest.mark.parametrize("value", ["13800138000", "4539000177283068"])
def test_a_string_is_masked_unless_its_key_names_another_number(key, value):
    masked = responses.data(masking(), {key: value, "order_id": value})
    assert masked == {key: masking().text(value), "order_id": value}
    assert value not in masked[key]
