"""A long text's numbers are read only where they can be values, and that changes no verdict."""

import json
import random
import re

import pytest

from proxy.detection import numbers, responses
from proxy.detection.editor import Editor
from proxy.detection.kinds import KINDS
from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import Scanner
from proxy.detection.values import edit_value
from tests.corpus import numeric, sentences

SCANNER = Scanner()
FILLER = "\n" + "Nothing in this line says anything about its neighbours. " * 3 + "\n"
WORDS = [
    "phone",
    "Tel.",
    "cc",
    "3cc4a",
    "card",
    "SSN",
    "office",
    "号码",
    "手机",
    "hotel",
    " is my cell",
    " visa",
]
SEPARATORS = [" ", " ", ",", ", ", "\n", "-", ".", " | ", "%20", "–", "（", ") ", ": ", "a", '"', "\n1.", "+"]
WITHOUT_VALUES = [
    "CSV of integers",
    "CSV of decimals",
    "CSV of signed decimals",
    "TSV of integers and decimals",
    "JSON array of integers",
    "JSON array of floats",
    "JSON records",
    "Markdown table",
    "Matrix of 3-digit integers",
    "Matrix of 6-digit integers",
    "Matrix of decimals",
    "Matrix of unrounded floats",
    "Log with timestamps and ids",
    "Chinese report",
]


@pytest.fixture(scope="module")
def texts():
    """Returns sentences, and values and other numbers mixed with every separator and a few labels."""
    rng = random.Random(0)
    corpus = [each.text for each in rng.sample(sentences.generate(), 800)]
    values = [found for text in corpus for found in re.findall(r"[(+]*[0-9][0-9 ().-]{7,}[0-9X]", text)]

    def piece():
        digits = "".join(rng.choices("0123456789", k=rng.choice([1, 3, 4, 4, 4, 7, 10, 11, 16])))
        word = rng.choices([rng.choice(WORDS), rng.choice(values), "2026-01-13", digits], [1, 20, 3, 20])[0]
        return word + rng.choice(SEPARATORS)

    return [FILLER + each + FILLER for each in corpus] + [
        "".join(piece() for _ in range(25)) for _ in range(200)
    ]


@pytest.mark.parametrize("scanner", [SCANNER, SCANNER.strict()], ids=["for traffic", "for the audit log"])
def test_the_values_are_those_that_reading_every_number_finds(scanner, texts, monkeypatch):
    (detector,) = (each for each in scanner.detectors if isinstance(each, numbers.Numbers))
    found = [detector.scan(text, 0, "", is_whole=True)[0] for text in texts]
    monkeypatch.setattr(numbers, "_SHORT", 10**9)
    for text, spans in zip(texts, found, strict=True):
        assert spans == detector.scan(text, 0, "", is_whole=True)[0], text
    assert sum(map(len, found)) > 500


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("name,phone\n" + "Ida,781 1704\n" * 100, 100),
        ("号码：" + "见下。" * 9 + "\n" + "".join(f"{n}.138001380{n} \r\n" for n in range(10, 40)), 30),
        ("Phones: " + "781 1704, " * 100, 100),
        ("1111 2222 4539 0001 7728 3068\n1111 2222 3333 4539 0001 7728 3068 1111 2222 3333", 1),
        ("cc of this order is 1234 5678 9012 3452, and request 3cc4a 1234 5678 9012 3452", 1),
        (
            "号码：\n1.13800138000\n2.13900139000\n3.13700137000\n4.13600136000\n5.13500135000\n6.13400134000",
            6,
        ),
    ],
)
def test_evidence_reaches_as_far_in_a_long_text(text, count):
    assert len(SCANNER.spans(FILLER + text + FILLER)) == count


@pytest.fixture
def numbers_read(monkeypatch):
    starts, read = [], numbers.Numbers._read
    monkeypatch.setattr(numbers.Numbers, "_read", lambda *given: starts.append(given[2]) or read(*given))
    return starts


@pytest.mark.parametrize("shape", WITHOUT_VALUES)
def test_hardly_any_number_of_a_table_is_read_in_python(shape, numbers_read):
    text = numeric.generate(shape, 100_000)
    assert SCANNER.spans(f"{text}{FILLER}Call 13800138000.")[0].kind == "phone"
    assert 1 <= len(numbers_read) < 20


def test_a_value_among_many_numbers_in_json_is_found_without_looking_at_each(monkeypatch):
    rng, looked_at, every_span = random.Random(0), [], Scanner.every_span
    monkeypatch.setattr(Scanner, "every_span", lambda *given: looked_at.append(1) or every_span(*given))
    data = {"n": [rng.random() for _ in range(5000)], "office": [5, 2025550147]}
    data["n"][2500] = 13800138000
    editor = Editor(SCANNER, dict.fromkeys(KINDS, "mask"))
    for edited in edit_value(data, editor), json.loads(edit_value(json.dumps(data), editor)):
        assert (edited["n"][2500], edited["office"]) == ("*******8000", [5, "******0147"])
        assert edited["n"][:2500] == data["n"][:2500]
    assert responses.data(editor, {"phone": [*range(100), 13800138000]})["phone"][99:] == [99, 8000]
    (scan := ScanResult(SCANNER)).read(data)
    assert scan.counts == {"phone": 2}
    assert len(looked_at) < 400
