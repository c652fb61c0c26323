"""A protected field is also found where a value names it, and the data around it stays in place."""

import pytest

from proxy.detection.fields import FieldRule, Fields

SALARY, HOME = FieldRule("salary", "hide"), FieldRule("home", "mask")
COLUMNS = ["id", "Salary", "home"]
ROWS, BLANKED = [[1, 9000, "Elm St"], [2, 7000, None]], [[1, None, "****"], [2, None, None]]
DESCRIBED = {"columns": [{"name": each, "type": "text"} for each in COLUMNS]}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"columns": COLUMNS, "rows": ROWS}, {"columns": COLUMNS, "rows": BLANKED}),
        ({"data": ROWS, "meta": DESCRIBED}, {"data": BLANKED, "meta": DESCRIBED}),
        ({"values": [COLUMNS, *ROWS]}, {"values": [COLUMNS, *BLANKED]}),
        ([["id", 1], ["salary", 9000]], [["id", 1], ["salary", None]]),
        ([{"name": "salary", "value": 9000}], [{"name": "salary", "value": None}]),
        ({"fieldName": "Home", "stringValue": "Elm St"}, {"fieldName": "Home", "stringValue": "****"}),
        ({"csv": "id,salary\n1,9000"}, {"csv": "****"}),
        ({"report": "Staff:\n\n| Id | **Salary** |\n|---|---|\n| 1 | 9000 |"}, {"report": "****"}),
    ],
)
def test_a_field_that_a_value_names_is_protected(given, kept):
    applied = set()
    assert Fields([SALARY, HOME], applied).without(given) == kept
    assert applied


@pytest.mark.parametrize(
    "given",
    [
        {"tags": ["salary", "home"], "scores": [3, 4]},
        {"columns": ["id", "grade"], "rows": [[1, "salary"]]},
        {"name": "salary", "type": "number"},
        {"note": "We discussed her salary, briefly.\nThen, we went home."},
    ],
)
def test_a_mere_mention_changes_nothing(given):
    applied = set()
    assert (Fields([SALARY, HOME], applied).without(given), applied) == (given, set())
