"""Only what is clearly one list of rows is cut into pages."""

import pytest

from proxy.tools import paging


def values(count):
    return list(range(count))


def records(count):
    return [{"id": number} for number in range(count)]


@pytest.mark.parametrize(
    "data",
    [
        {"days": values(30), "temps": values(30)},
        {"days": records(30), "temps": values(29)},
        {"data": records(21), "changes": values(20)},
        {"rows": records(30), "series": {"temps": values(30)}},
        {"items": records(30), "datasets": [{"data": values(30)}]},
        {"items": records(30), "scores": {str(number): 1 for number in range(30)}},
        {"columns": values(25), "rows": [values(25)]},
        {"columns": records(25), "row": {"a": 1}},
        {"cells": records(25), "rows": []},
        {"columns": values(25), "rows": [values(25)] * 25, "index": values(25)},
        {"start": "2030-01-01", "temps": values(30)},
        {"embedding": values(1536)},
        {"orders": records(45), "refunds": records(30)},
        {"orders": records(45), "refunds": records(12)},
        {"start": "2030-01-01", "data": values(30)},
        {"data": [0.5] * 30},
        [0.5] * 1536,
        {"type": "LineString", "coordinates": [[1, 2]] * 30},
        {"values": [["day", "temp"]] + [[1, 2]] * 30},
        [["day", "temp"]] + [[1, 2]] * 30,
        [["name", "city"]] + [["Ida", "Oslo"]] * 30,
        [[None, 2030, 2031]] + [["north", 1, 2]] * 30,
        {"rows": [["day", "temp"]] + [[1, 2]] * 30},
        {"rows": records(20)},
        "a" * 30,
    ],
)
def test_anything_else_is_left_whole(data):
    assert paging.cut(data, 0, 20) is None


@pytest.mark.parametrize(
    ("data", "member"),
    [
        ({"orders": records(45), "total": 45, "errors": []}, "orders"),
        ({"result": values(45), "total": 45}, "result"),
        ({"header": ["day", "temp"], "values": [[1, 2]] * 45}, "values"),
        ({"columns": values(3), "rows": [values(3)] * 45}, "rows"),
        ({"columns": values(25), "rows": [values(25)] * 45}, "rows"),
        ({"columns": ["name"], "rows": [["Ida"]] * 45}, "rows"),
        ({"data": records(45), "meta": {"tags": ["a"]}}, "data"),
    ],
)
def test_one_list_of_rows_is_cut_and_all_else_is_on_every_page(data, member):
    assert paging.cut(data, 40, 20) == (data | {member: data[member][40:]}, 45, 60, member)


@pytest.mark.parametrize("rows", [records(45), values(45), ["a"] * 45, [[1, "Ida"]] * 45])
def test_a_list_without_a_header_is_cut(rows):
    assert paging.cut(rows, 40, 20) == (rows[40:], 45, 60, None)
