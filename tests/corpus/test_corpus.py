"""The figures mean something only if the corpus and the scoring are as described."""

import unicodedata
from collections import Counter

import pytest
from stdnum import iban, luhn
from stdnum.iso7064 import mod_11_2

from tests.corpus.scoring import score
from tests.corpus.sentences import KINDS, Sentence, generate


@pytest.fixture(scope="module")
def sentences():
    return generate()


def test_it_is_balanced_and_repeatable(sentences):
    assert sentences == generate()
    assert list(Counter((each.language, bool(each.values)) for each in sentences).values()) == [1000] * 4
    counts = Counter(kind for each in sentences for *_, kind in each.values)
    assert min(counts[kind] for kind in KINDS) >= 200


def test_labelled_values_pass_their_checksums(sentences):
    checks = {
        "card": luhn.is_valid,
        "iban": iban.is_valid,
        "national_id": lambda value: len(value) == 9 or mod_11_2.is_valid(value),
    }
    for each in sentences:
        for start, end, kind in each.values:
            value = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", each.text[start:end]))).upper()
            assert kind not in checks or checks[kind](value), each


@pytest.mark.parametrize(
    ("spans", "found", "false_alarms"),
    [
        ([(5, 19, "phone")], 1, 0),
        ([(6, 19, "phone")], 1, 0),
        ([(11, 19, "phone")], 0, 0),
        ([(5, 10, "phone"), (10, 19, "phone")], 0, 0),
        ([(5, 19, "card")], 0, 1),
        ([(0, 5, "phone")], 0, 1),
    ],
)
def test_a_value_needs_one_span_of_its_kind_over_all_its_digits(spans, found, false_alarms):
    scores = score([Sentence("Call (415) 555-0132", "en", "phone", ((5, 19, "phone"),))], lambda _: spans)
    assert scores["phone"].found == found
    assert sum(len(each.false_alarms) for each in scores.values()) == false_alarms
