"""How data becomes a classifier's text, and how a long text is split."""

import json

import pytest

from proxy.features.guardrails.texts import OVERLAP, Text, readable


def pieces(text, length=1000):
    return [each.text for each in Text("user", text).pieces(length)]


@pytest.mark.parametrize("size", [1, OVERLAP, 999, 1000, 1001, 1700, 1701, 5000])
def test_every_phrase_as_long_as_the_overlap_is_whole_in_a_piece(size):
    text = "".join(chr(0x4E00 + each) for each in range(size))
    split = pieces(text)
    assert max(map(len, split)) <= 1000
    assert all(any(text[start : start + OVERLAP] in each for each in split) for start in range(size))


def test_a_blank_text_has_no_pieces():
    assert pieces(" \n" * 2000) == []


def test_escapes_are_written_out_and_a_lone_surrogate_is_replaced():
    lines = f"{json.dumps({'a': '炸弹'})}\n\\u0041 \\ud83d \ud83d"
    assert pieces(readable(lines)) == ['{"a": "炸弹"}\n\\u0041 \\ud83d ?']


def test_the_bytes_of_an_inline_file_are_left_out_and_the_text_around_them_is_not():
    assert pieces(f"See data:image/png;base64,{'iVBO' * 9000}== and then") == [
        "See data:image/png;base64, and then"
    ]
    assert pieces("data:,;base64,short words") == ["data:,;base64,short words"]


def test_data_becomes_lines_with_its_names_and_its_nested_json():
    value = {"to": ["甲", 2], "body": json.dumps({"text": "第一行\n第二行"}), "none": None}
    assert readable(value) == "to:\n甲\n2\nbody:\ntext: 第一行\n第二行\nnone: null"


def test_json_that_two_parsers_could_read_differently_stays_as_it_is():
    assert readable(text := '{"a": "first", "a": "second"}') == text


def test_the_deepest_nesting_is_read():
    value = "innermost"
    for _ in range(8):
        for _ in range(126):
            value = [value]
        value = json.dumps(value)
    assert "innermost" in readable(value)
