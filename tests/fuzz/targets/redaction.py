"""Masking: a planted value never survives, pieces give what the whole gives, and JSON stays JSON."""

import json
from contextlib import suppress

from adapters.errors import TooLarge
from proxy.detection import responses
from proxy.detection.kinds import KINDS
from proxy.detection.scrubber import Scrubber
from proxy.detection.values import edit_text, is_json
from tests.fuzz.pieces import in_pieces
from tests.support.streams import masking, streamed

SECRET = "made-up-provider-key"
PLANTED = (
    ("phone", "13800138000"),
    ("手机", "１３８００１３８０００"),
    ("card", "4539 0001 7728 3068"),
    ("身份证", "11010519491231002X"),
    ("mail", "ida@example.org"),
    ("IBAN", "GB29NWBK60161331926819"),
    ("host", "192.168.100.200"),
    ("key", "sk-" + "aB3dE5gH7jK9" * 3),
)
SCRUBBER = Scrubber([SECRET])
LOOKALIKES = (
    "+1 (202) 555-0147 x12, (+44) 7911 123456；座机（010）62345678 订单号 2024011512",
    "SSN 078-05-1120, 45390001\u200b77283068 ㈱ at 2001:db8::1. ?q=%2B8613800138000&to=a%40b.co",
    "postgres://u:hunter22@db.example/x Authorization: Bearer abcDEF123456abcDEF123456",
    "-----BEGIN PRIVATE " + "KEY-----\nQUJDZGVm\n-----END PRIVATE KEY-----",
)


def seeds():
    for text in (*LOOKALIKES, *(f"{label}: {value}." for label, value in PLANTED)):
        yield text.encode()
        yield json.dumps({"a": [text, 13900139000, None], "b": json.dumps({text: -1.5e3})}).encode()


def check(data):
    text = data.decode(errors="ignore")
    editor, in_stream = masking(KINDS), masking(KINDS)
    masked = editor.text(text)
    assert len(masked) == len(text)
    assert streamed(in_stream.stream(), in_pieces(text, data)) == masked
    assert in_stream.counts == editor.counts

    as_json = responses.text(editor, text)
    assert streamed(responses.stream(editor), in_pieces(text, data)) == as_json
    if is_json(text):
        json.loads(as_json.removeprefix("\ufeff"))
        with suppress(TooLarge):
            assert is_json(edit_text(text, editor))

    label, value = PLANTED[len(data) % len(PLANTED)]
    middle = len(text) // 2
    planted = f"{text[:middle]}。\nTheir {label}: {value} was given.\n{text[middle:]}"
    sentence = f": {value} was given."
    if sentence not in text:
        assert sentence not in streamed(editor.stream(), in_pieces(planted, data))
        with suppress(TooLarge):
            logged = SCRUBBER.json({"said": [planted, text[:middle] + SECRET + text[middle:]]}).decode()
            assert sentence not in logged
            assert SECRET not in logged
