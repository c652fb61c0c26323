"""The ranges of facts about earlier calls, and the bounded table that holds them."""

from proxy.simulation.state.facts import Facts, Range
from proxy.simulation.state.table import ExpiringTable


def test_each_open_fact_is_raised_by_itself_before_all_are():
    ranges = [Range({"totals": {"a": 9}}, frozenset("x")), Range({"data_labels": ["hr"]}, frozenset("y"))]
    assert list(Facts({"totals": {"a": 1, "b": 2}, "data_labels": []}, ranges).alternatives()) == [
        ({"totals": {"a": 9, "b": 2}, "data_labels": []}, {"x"}),
        ({"totals": {"a": 1, "b": 2}, "data_labels": ["hr"]}, {"y"}),
        ({"totals": {"a": 9, "b": 2}, "data_labels": ["hr"]}, {"x", "y"}),
    ]


def test_a_full_table_says_until_when_it_lacks_what_it_dropped():
    table = ExpiringTable[str](2)
    for key, expiry in (("a", 30), ("b", 20), ("a", 40), ("c", 50)):
        table.put(key, key, expiry)
    assert ([table.get(each, 10) for each in "abc"], table.incomplete_until) == (["a", None, "c"], 20)
    assert table.get("a", 40) is None
