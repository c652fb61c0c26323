"""What a history keeps of a call, and what it forgets to stay within its bounds."""

import pytest

from adapters import json_text
from proxy.policy import history
from proxy.policy.history import Entry

NOW = 1_800_000_000.0


def trimmed(entries, *, has_session=True):
    change = history.trimming(entries, NOW, has_session=has_session)
    return {key: each for key, each in entries.items() if key not in change.delete} | dict(change.put)


def calls(tools, remembered=None):
    return {
        f"call:{n}": Entry("call", NOW - 999 + n, tool, remembered=remembered) for n, tool in enumerate(tools)
    }


@pytest.mark.parametrize(
    ("value", "paths", "kept"),
    [
        ({"a": 1, "b": 2}, ["a", "c"], {"a": 1}),
        ({"a": {"b": 1, "c": 2}}, ["a.b"], {"a": {"b": 1}}),
        ({"a": {"b": 1, "c": 2}}, ["a.b", "a"], {"a": {"b": 1, "c": 2}}),
        ([{"账户": 1, "密码": 2}, {"账户": 3}], ["账户"], [{"账户": 1}, {"账户": 3}]),
        ({"a": "text"}, ["a.b"], {"a": None}),
        ("text", ["a"], {}),
    ],
)
def test_only_the_named_fields_are_remembered(value, paths, kept):
    assert history.remembered("result", value, paths) == {"result": kept}


def test_a_large_value_is_left_out_and_never_cut():
    assert history.remembered("result", {"a": "x" * 9000}, ["a"]) == {"omitted": True}


def test_many_harmless_calls_do_not_bury_another():
    kept = history.as_input(trimmed(calls(["hr.read", *["clock"] * 300])))
    assert [each["tool"] for each in kept] == ["hr.read", *["clock"] * 99]


def test_the_remembered_values_are_bounded_and_the_newest_stay():
    kept = trimmed(calls(["look"] * 30, {"result": "x" * 8000}))
    assert list(kept) == [f"call:{n}" for n in range(22, 30)]
    assert len(json_text.dump(history.as_input(kept))) < history.MAX_BYTES


@pytest.mark.parametrize(("has_session", "steps"), [(True, 300), (False, 144)])
def test_merging_keeps_the_count_of_steps(has_session, steps):
    kept = trimmed({f"step:{n}": Entry("step", NOW - n * 600) for n in range(300)}, has_session=has_session)
    assert (history.count(kept, "step"), len(kept) < 60) == (steps, True)
