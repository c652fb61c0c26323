"""A table's heading says what its numbers are, however far down they stand and however the text arrives."""

import pytest

from proxy.detection.scanner import BUILT_IN, Allowlist, Finder, Scanner

ROWS = 700
INTRODUCTION = "Here is the list that you asked for.\n\n"


def table(delimiter, heading, number):
    rows = [("Name", "Remark", heading), *[("Ida", "nothing to say about this one", number)] * ROWS]
    return INTRODUCTION + "".join(delimiter.join(row) + "\n" for row in rows)


def found(text, piece):
    """Returns the values, which must be the same whole and in pieces of this length."""
    finder = Finder(BUILT_IN, Allowlist())
    spans = [each for at in range(0, len(text), piece) for each in finder.feed(text[at : at + piece])]
    assert spans + finder.feed("", is_last=True) == Scanner().spans(text)
    return [text[start:end] for start, end, _ in Scanner().spans(text)]


@pytest.mark.parametrize(("delimiter", "piece"), [(",", 37), ("\t", 1500), (" | ", 5000), (";", 20_000)])
def test_every_row_is_classified_by_its_heading(delimiter, piece):
    assert found(table(delimiter, "Phone", "2025550147"), piece) == ["2025550147"] * ROWS
    assert found(table(delimiter, "Order", "13800138000"), piece) == []


@pytest.mark.parametrize(
    "between", ["\n", "a," * 1500 + "\n"], ids=["an empty line", "a line that is no row"]
)
def test_a_heading_ends_with_its_table(between):
    filler = "Ida,nothing to say about this one,none\n" * ROWS
    text = f"Name,Remark,Phone\n{filler}{between}{filler}Ida,nothing,2025550147\n"
    assert found(text, 700) == []
