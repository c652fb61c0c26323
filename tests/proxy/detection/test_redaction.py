"""Detectors and masks."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.errors import TooLarge
from proxy.detection import folding, patterns, sensitive
from proxy.detection.kinds import KINDS, NUMBER_KINDS
from proxy.detection.numbers import LOOK_AHEAD, Numbers
from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import BUILT_IN, Allowlist, Finder, Scanner
from proxy.detection.scrubber import Scrubber
from proxy.detection.values import MAX_DEPTH, edit_value
from tests.corpus import scoring, sentences
from tests.support.streams import SCANNER, cut, joined, masking, streamed

KEY = "sk-" + "aB3dE5gH7jK9" * 3
PRIVATE_KEY = "-----BEGIN PRIVATE " + "KEY-----\n" + "QUJDZGVm" * 8 + "\nZw==\n-----END PRIVATE KEY-----"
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
    ("phone", "1-774-631-7176", "*-***-***-7176"),
    ("phone", "座机（010）62345678", "座机（***）****5678"),
    ("phone", "Phone: 22 12 34 56", "Phone: ** ** 34 56"),
    ("phone", "+44 7911 123456 3 times", "+** **** **3456 3 times"),
    ("email", "请发到ida@example.org谢谢", "请发到***@*******.***谢谢"),
    ("email", "ｉｄａ＠ｅｘａｍｐｌｅ．ｏｒｇ，", "***＠*******．***，"),
    ("email", "to o'neil+x@a.co.", "to *'****+*@*.**."),
    ("email", "a\\nida@a.org", "a\\n***@*.***"),
    ("email", "\\u0069da@a.org", "********@*.***"),
    ("iban", "GB29 NWBK 6016 1331 9268 19 from me", "**** **** **** **** **68 19 from me"),
    ("ip_address", "来自192.168.100.200的", "来自***.***.***.***的"),
    ("ip_address", "at 2001:db8::1.", "at ****:***::*."),
    ("credential", f"key={KEY};", f"key={'*' * len(KEY)};"),
    ("credential", "postgres://u:hun-ter2@db.example.com/x", "postgres://u:********@db.example.com/x"),
    ("phone", "客户13800138000元旦到店", "客户*******8000元旦到店"),
    ("phone", "订单号123456，13800138000", "订单号123456，*******8000"),
    ("phone", "?q=call%2013800138000", "?q=call%20*******8000"),
    ("phone", "p=%2B8613800138000", "p=%2B*********8000"),
    ("national_id", "编号：11010519491231002X", "编号：******************"),
    ("national_id", "1.11010519491231002X", "1.******************"),
    ("national_id", "in that case 536-22-8147", "in that case ***-**-****"),
    ("email", "josé.müller@acme.de", "****.******@****.**"),
    ("email", "?e=tom%40acme.io", "?e=***%40****.**"),
]
UNCHANGED = [
    "今年有13800000000元",
    "MAX_BYTES = 15032385536",
    "Call 3 returned 4096000000 bytes.",
    "Orders 13912345670, 13912345671 and 13912345672",
    "订单号：13912345670、13912345671",
    "Bearer YOUR_ACCESS_TOKEN_HERE",
    "1.13800138000",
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
    "version 10.2.3.4, Chrome/120.0.0.0, 127.0.0.1",
    "订单号13800138000",
    "order id: 4539000177283068",
    "logo@2x.png pkg@1.2.3 git@github.com:a/b",
    "sk-your-key-goes-here-please",
    "GB29 NWBK 6016 1331 9268 18",
    "666-05-1120",
    "3.14159265358",
    "+2024-01-15 10:30:00 INFO",
    "北京时间(UTC +8) 2024-01-15",
    "净增+250000000元",
    "iPhone 15 4827315906",
    "part 7-078-05-1120",
]


OWN = Scanner(
    (
        *BUILT_IN,
        patterns.PatternDetector("badge", r"工号[:：] ?(?P<value>\d{3,})|(?i:\bE\d{4}\b)|\Qa.b\E+"),
        patterns.of_words("project", ["天河计划", "Blue bird", "天河"]),
    ),
    Allowlist(["415-820-8820"], [r".*@corp\.example"]),
)
EVERY_KIND = (*KINDS, "badge", "project")


@pytest.mark.parametrize(("kind", "text", "expected"), MASKED)
def test_values_are_masked_as_people_write_them(kind, text, expected):
    editor = masking(KINDS)
    assert editor.text(text) == expected
    assert editor.counts == {("to_caller", kind, "mask"): 1}
    assert masking(set(KINDS) - {kind}).text(text) == text


@pytest.mark.parametrize("text", UNCHANGED)
def test_what_only_looks_like_a_value_is_left_alone(text):
    assert masking(KINDS).text(text) == text


def test_a_private_key_is_found_whole_and_the_prose_after_it_is_not():
    assert SCANNER.spans(f"{PRIVATE_KEY} is mine") == [(0, len(PRIVATE_KEY), "credential")]


def test_the_corpus_meets_its_targets():
    corpus = sentences.generate()
    scores = scoring.score(corpus, SCANNER.spans)
    assert len(corpus) >= 1000
    for kind in KINDS:
        target = 0.97 if kind == "phone" else 0.99
        assert min(scores[kind].recall, scores[kind].precision) >= target, kind


def test_an_operators_patterns_words_and_allow_lists():
    mask = masking(EVERY_KIND, OWN).text
    assert mask("工号：0042，e1234 E12345") == "工号：****，***** E12345"
    assert mask("天河计划组 ＢＬＵＥ  bird bluebirds") == "****组 ****  **** bluebirds"
    assert mask("415.820.8820 415-820-8820") == "***.***.8820 415-820-8820"
    assert mask("a@corp.example a@b.org") == "a@corp.example *@*.***"


def test_overlapping_values_become_one_and_each_is_found_alone():
    text = "13800138000@example.org, ok"
    assert masking(KINDS).text(text) == "***********@*******.***, ok"
    assert masking(["phone"]).text(text) == "*******8000@example.org, ok"


FRAGMENTS = [text for _, text, _ in MASKED] + UNCHANGED + list("0189 -.()+Xa@:\n，\u200b\\（版")
FRAGMENTS += [
    "86",
    "phone ",
    "00",
    "order ",
    "\\u00",
    "31",
    "天河",
    "计划",
    "Blue ",
    "bird",
    "工号:",
    "a.b",
    PRIVATE_KEY,
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [NUMBER_KINDS, EVERY_KIND], ids=["numbers", "every kind"])
@settings(max_examples=600)
@given(TEXTS, st.lists(st.integers(0, 999)))
def test_pieces_give_the_result_of_the_whole(kinds, text, offsets):
    editor = masking(kinds, OWN)
    expected = editor.text(text)
    assert len(expected) == len(text)
    for pieces in (cut(text, offsets), text):
        assert streamed(editor.stream(), pieces) == expected


@settings(max_examples=600)
@given(TEXTS, st.integers(7, 90))
def test_hints_and_slices_miss_nothing(text, size):
    expected = sorted(Finder(BUILT_IN, Allowlist()).feed(text, is_last=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folding, "SLICE", size)
        assert sorted(SCANNER.every_span(text)) == expected
    for is_ascii in (True, False):
        assert not expected or SCANNER.json_may_hold(json.dumps([text], ensure_ascii=is_ascii).encode())


@pytest.mark.slow
def test_the_hint_for_numbers_misses_no_spelling_and_no_label():
    choose = random.Random(0).choice
    labels = [
        "",
        "a\n",
        "\ncall ",
        "tel",
        "text 7 at ",
        "phone 2, or ",
        "my social, 1: ",
        "SSN\n",
        "请打",
        "号码\n1.",
    ]
    starts = ["", "", "+", "+1", "(", "(0", "0", "00", "010", "86", "0086", "138", "415", "4", "37", "62"]
    for _ in range(20_000):
        groups = (
            "".join(choose("0123456789") for _ in range(choose([2, 3, 3, 4, 4, 8])))
            for _ in range(choose([1, 2, 3, 4]))
        )
        gap = choose(["", "", " ", "-", ".", ") ", "\u2013"])
        text = choose(labels) + choose(starts) + gap.join(groups) + choose(["", " ", "x1", "号"])
        if Numbers().scan(text, 0, "", is_whole=True)[0]:
            assert SCANNER.may_hold(text), text
            assert SCANNER.json_may_hold(json.dumps([text], ensure_ascii=False).encode()), text


@pytest.mark.parametrize("text", ["2026-03-01 10:15:11", "1766000000000", "1766000000", "R-0000001234"])
def test_a_time_or_a_short_id_needs_no_close_reading(text):
    assert not SCANNER.may_hold(text)


def test_a_value_is_found_after_a_word_too_long_to_be_read_again_for_each_piece():
    text = "a" * 5000 + " ida@example.org " + "b" * 3000 + "@example.org!"
    assert streamed(masking(KINDS).stream(), cut(text, range(0, 9000, 7))) == masking(KINDS).text(text)


@pytest.mark.parametrize("kinds", [NUMBER_KINDS, KINDS], ids=["numbers", "every kind"])
def test_prose_waits_for_no_more_than_its_word_and_chinese_for_nothing(kinds):
    english = "Note: in 3 days (by Friday) we'll call - and e-mail - Mr. O'Neil, so it is done. OK?\n"
    chinese = "您好！订单（已付款）——预计三天内送达：请留意电话，“谢谢”。"
    for text, waiting in ((english, lambda seen: len(seen.rsplit(" ")[-1])), (chinese, lambda seen: 0)):
        stream, shown = masking(kinds).stream(), ""
        for count, character in enumerate(text, 1):
            shown += joined(stream.feed(character))
            assert count - len(shown) <= waiting(text[:count]), text[:count]


def test_digits_are_held_within_a_bound():
    stream, endless = masking().stream(), "123 " * 1000
    assert sum(len(joined(stream.feed(each))) for each in endless) >= len(endless) - LOOK_AHEAD


def kinds_in(value):
    scan = ScanResult(SCANNER)
    scan.read(value)
    return sorted(scan.counts)


def test_findings_are_seen_in_text_numbers_keys_and_escaped_arguments():
    request = {"a": ['{"note": "\\u53f713800138000"}'], "b": {"c": 4539000177283068}, "d": "order 4827315906"}
    assert kinds_in(request) == ["card", "phone"]
    assert kinds_in({"phone": ["4155550134"], "order": "536904399"}) == ["phone"]
    assert kinds_in({"metadata": {"4539000177283068": True}}) == ["card"]


@pytest.mark.parametrize("before", ["", "\n", "\f", "\t", "\x01", '"', "\\", "号"])
@pytest.mark.parametrize(
    ("text", "kind"),
    [("SSN: 536 90 4399", "national_id"), ("Tel: 415 555 0134", "phone"), ("4539000177283068", "card")],
)
def test_findings_do_not_depend_on_how_json_spells_what_comes_before(before, text, kind):
    plain = f"Name{before or ' '}{text}"
    for spelling in (plain, json.dumps({"note": plain}), json.dumps(json.dumps({"note": plain}))):
        assert kinds_in({"content": spelling}) == [kind]


def test_a_members_name_labels_a_list_and_a_number_inside_it():
    given = {"order_ids": ["13912345670"], "size": 15032385536, "phone": {"number": "2125550143"}}
    expected = given | {"phone": {"number": "******0143"}}
    assert edit_value(given, masking(KINDS)) == expected
    assert edit_value(json.dumps(given), masking(KINDS)) == json.dumps(expected)


def test_json_inside_too_many_strings_is_refused_and_not_written_down():
    nested = "ida@example.org"
    for _ in range(MAX_DEPTH):
        nested = json.dumps([nested])
    assert "ida" not in edit_value(nested, masking(KINDS))
    with pytest.raises(TooLarge):
        edit_value(json.dumps([nested]), masking(KINDS))
    assert b"ida" not in Scrubber([]).json([json.dumps([nested])])


def test_the_scrubber_believes_no_label_and_keeps_an_address_that_names_a_user():
    assert Scrubber([]).text("order 13800138000 ida@a.org") == "order *******8000 ***@*.***"
    assert [Scrubber([], protected=kinds).name("ida@a.org") for kinds in ([], ["email"])] == [
        "ida@a.org",
        "***@*.***",
    ]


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
