import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters import json_bounds, json_text
from adapters.errors import Malformed, TooLarge

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4),
    max_leaves=12,
)


@given(VALUES, st.booleans(), st.sampled_from([None, 2]))
def test_any_spelling_survives_a_round_trip(value, ensure_ascii, indent):
    source = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent).encode()
    assert json.loads(json_text.dump(json_text.parse(source))) == value


@pytest.mark.parametrize(
    "source",
    [
        b'{"zebra":1.50,"apple":1e2,"mango":-0,"id":18446744073709551617,"tiny":0.1000000000000000055}',
        b'{"text":"cut \\ud83e here","big":123456789012345678901234567890}',
        '{"text":"橘子🍊"}'.encode(),
    ],
)
def test_key_order_number_literals_and_lone_surrogates_are_written_as_they_came(source):
    assert json_text.dump(json_text.parse(source)) == source


def test_what_policy_and_audit_get_is_plain_for_every_parser():
    value = json_text.parse(b'{"text":"\\ud83e","id":18446744073709551617,"n":1e2}')
    assert json_text.dump_plain(value) == '{"text":"\ufffd","id":18446744073709551617,"n":100.0}'.encode()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b'{"name":"read","name":"wipe"}', "duplicate key 'name'"),
        (b'{"a":1,"a":1}', "duplicate key 'a'"),
        (b'[{"deep":{"a":1,"\\u0061":2}}]', "duplicate key 'a'"),
        (b'{"max_tokens":NaN}', "NaN"),
        (b'{"max_tokens":1e999}', "too large"),
        (b'{"max_tokens":' + b"9" * 5000 + b"}", "too large"),
        (b'{"a":"\xff"}', "not UTF-8"),
        ('{"a":1}'.encode("utf-16"), "not UTF-8"),
        (b'\xef\xbb\xbf{"a":1}', "byte-order mark"),
        (b'{"a":1} {"a":2}', "line 1, column 9"),
        (b"", "invalid JSON"),
        (b"[" * 129 + b"]" * 129, "128 levels"),
        (b'{"a":' * 500 + b"1" + b"}" * 500, "128 levels"),
        (b"[" * 100_000, "128 levels"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_what_two_parsers_could_read_differently_is_refused(source, cause):
    with pytest.raises(Malformed, match=cause):
        json_text.parse(source)


def test_nesting_up_to_the_bound_is_accepted():
    source = b"[" * 128 + b"]" * 128
    assert json_text.dump(json_text.parse(source)) == source


def test_a_response_may_hold_infinity_and_keeps_it():
    source = b'{"logprob":-Infinity}'
    assert json_text.dump(json_text.parse(source, allow_non_finite=True)) == source


def test_too_many_values_are_refused_but_commas_in_text_do_not_count():
    with pytest.raises(TooLarge, match="values"):
        json_text.parse(b'["a\\"",' + b"1e1," * json_bounds.MAX_VALUES + b"1]")
    assert json_text.parse(b'["%b"]' % (b'\\",[' * json_bounds.MAX_VALUES)) == [
        '",[' * json_bounds.MAX_VALUES
    ]


@pytest.mark.parametrize("text", ["word ", "订单", "line\\n"])
@pytest.mark.parametrize("colon", [":", ": "])
def test_a_long_document_has_one_reading_whichever_parser_is_quicker(text, colon):
    start = f'{{"a"{colon}"{text * 9000}","n":1.50,'
    assert json_text.dump(json_text.parse(f'{start}"b":1}}'.encode())).endswith(b'"n":1.50,"b":1}')
    for end, cause in (('"a":1}', "duplicate key"), (f'"b":{"[" * 200}{"]" * 200}}}', "nested")):
        with pytest.raises(Malformed, match=cause):
            json_text.parse((start + end).encode())
