"""A hidden field does not pass inside JSON that cannot be parsed."""

import json

import pytest

from adapters.json_bounds import MAX_VALUES
from proxy.detection.fields import MASK, FieldRule, Fields

RULES = [FieldRule("salary", "hide"), FieldRule("staff.工资", "hide")]


@pytest.mark.parametrize(
    "text",
    [
        '{"Salary": 9100, "rows": [%s1]}' % ("1," * MAX_VALUES),
        '{"id": 1, "id": 2, "salary": 9100}',
        '[{"salary" : 9100, "na',
        json.dumps({"staff": {"工资": 9100}})[:-1],
        json.dumps({"inner": '{"salary": 9100}'})[:-1],
    ],
    ids=["too many values", "a duplicate key", "cut short", "an escaped key", "in a string"],
)
def test_it_is_masked_whole(text):
    fields = Fields(RULES, set())
    assert fields.without({"body": text}) == {"body": MASK}
    assert fields.of_text(text) is None


def test_a_text_that_only_mentions_the_field_stays():
    value = {"subject": '[urgent] about my "salary"', "cut": '{"name": "Ida", "ro'}
    assert Fields(RULES, set()).without(value) == value
