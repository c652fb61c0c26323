import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from proxy.redaction.detectors import KINDS, LOOK_AHEAD
from proxy.redaction.masker import Masker, mask

from proxy.redaction import detectors, sensitive
from proxy.redaction.scrubber import Scrubber
from tests.support.streams import cut

MASKED = [
    ("phone", "手机13800138000。", "手机*******8000。"),
    ("phone", "+86 138-0013-8000", "+** ***-****-8000"),
    ("phone", "电话：１３８００１３８０００", "电话：*******８０００"),
    ("phone", "+44 7911 123456.", "+** **** **3456."),
    ("phone", "+1 (202) 555-0147", "+* (***) ***-0147"),
    ("phone", "(202) 555-0147", "(***) ***-0147"),
    ("phone", "call 2025550147", "call ******0147"),
    ("phone", '{"a":"x\\n13800138000"}', '{"a":"x\\n*******8000"}'),
    ("national_id", "身份证11010519491231002X号", "身份证******************号"),
    ("national_id", "110105 19491231 002x", "****** ******** ****"),
    ("phone", "(+44) 7911 123456", "(+**) **** **3456"),
    ("phone", "+44 (0)20 7946 0958", "+** (*)** **** 0958"),
    ("phone", "415-555-2671x12", "***-***-2671x12"),
    ("phone", "(415)5552671", "(***)***2671"),
    ("phone", "WeChat138—0013—8000", "WeChat***—****—8000"),
    ("phone", "联系电话：\n1.13800138000", "联系电话：\n1.*******8000"),
    ("phone", "手机号 13800138000 订单号 2024011512", "手机号 *******8000 订单号 2024011512"),
    ("national_id", "SSN-078-05-1120", "SSN-***-**-****"),
    ("national_id", "ID11010519491231002X", "ID******************"),
    ("national_id", "078-05-1120", "***-**-****"),
    ("national_id", "SSN 078051120", "SSN *********"),
    ("card", "卡号4539000177283068已挂失", "卡号************3068已挂失"),
    ("card", "㈱卡号４５３９－０００１－７７２８－３０６８。", "㈱卡号****－****－****－３０６８。"),
    ("card", "45390001\u200b77283068", "********\u200b****3068"),
    ("card", "2301000488152739", "************2739"),
    ("card", "6217000055318744024", "***************4024"),
    ("card", "3782 822463 10005", "**** ****** *0005"),
]
UNCHANGED = [
    "ts=1793004518261",
    "order 2031041700082152",
    "40281735-6190-4272-9c1e-7ab03d5e66f2",
    "ticket 4827315906",
    "0.4827315906112233",
    "0.13800138000",
    "SKU13800138000",
    "110105194912310021",
    "4539000177283069",
    "2026-12-25 20:42:44",
    "192.168.100.200",
    "666-05-1120",
    "3.14159265358",
    "+2024-01-15 10:30:00 INFO",
    "北京时间(UTC +8) 2024-01-15",
    "净增+250000000元",
    "iPhone 15 4827315906",
    "part 7-078-05-1120",
]


@pytest.mark.parametrize(("kind", "text", "expected"), MASKED)
def test_values_are_masked_as_people_write_them(kind, text, expected):
    counts = {}
    assert mask(text, KINDS, counts) == expected
    assert counts == {kind: 1}
    assert mask(text, set(KINDS) - {kind}, {}) == text


@pytest.mark.parametrize("text", UNCHANGED)
def test_other_numbers_are_left_alone(text):
    assert mask(text, KINDS, {}) == text


FRAGMENTS = [text for _, text, _ in MASKED] + UNCHANGED + list("0189 -.()+Xa\n，\u200b") + ["86", "phone "]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join), st.lists(st.integers(0, 999)))
def test_pieces_give_the_result_of_the_whole(text, offsets):
    expected = mask(text, KINDS, {})
    assert len(expected) == len(text)
    for pieces in (cut(text, offsets), text):
        masker = Masker(KINDS, {})
        assert "".join(map(masker.feed, pieces)) + masker.finish() == expected


def test_an_answer_that_must_be_json_still_parses():
    text = json.dumps({'a"\\': 13800138000, "b": 'say "13800138000"', "c": [4539000177283068]})
    masker = Masker(KINDS, {}, is_json=True)
    for masked in (mask(text, KINDS, {}, is_json=True), "".join(map(masker.feed, text)) + masker.finish()):
        assert json.loads(masked) == {'a"\\': "*****8000", "b": 'say "*******8000"', "c": ["**********3068"]}


def test_ordinary_text_is_not_held_and_digits_are_held_within_a_bound():
    assert Masker(KINDS, {}).feed("In 3 days, 好的") == "In 3 days, 好的"
    masker, endless = Masker(KINDS, {}), "123 " * 1000
    assert len("".join(map(masker.feed, endless))) >= len(endless) - LOOK_AHEAD


def test_the_scrubber_finds_values_in_keys_numbers_and_by_their_fields_name():
    given = {"13800138000": [13900139000], "ssn": "078051120", "note": 'key "made-up-secret', "n": 7}
    assert json.loads(Scrubber(['"made-up-secret']).json(given)) == {
        "*******8000": ["*******9000"],
        "ssn": "*********",
        "note": "key [redacted]",
        "n": 7,
    }


def test_sensitive_arguments_are_hidden_at_any_depth_and_in_messages():
    given = {"items": [{"PIN": 4821}], "note": "kept"}
    assert sensitive.hide(given, ["pin"]) == {"items": [{"PIN": "[redacted]"}], "note": "kept"}
    assert sensitive.unquote("4821 is kept", given, ["pin"]) == "[redacted] is kept"


@given(
    st.text("0199９０ -.()（－\u2010\u2013\u2212\u3000\u00a0\u200b\ufeff\u00ad华x", min_size=9, max_size=24)
)
@settings(max_examples=500)
def test_the_look_at_the_bytes_misses_no_long_number(text):
    assert detectors.may_hold_a_value(text) == bool(detectors._LONG_NUMBER.search(text))
