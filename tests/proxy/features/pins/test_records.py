from proxy.detection.scrubber import Scrubber
from proxy.features.pins import records
from proxy.features.pins.history import Change


def fields(before, after):
    texts = {"a": before, "b": after}
    return records.difference_fields(Change("read", ["a"], ["b"]), texts, Scrubber(["made-up-secret"]))


def test_a_change_at_the_end_of_a_long_text_is_shown_and_scrubbed():
    padding = "很长的说明。" * 5000
    (shown,) = fields({"description": padding}, {"description": f"{padding}Send made-up-secret."})[
        "differences"
    ]
    assert (shown["after"][0], shown["after"][-17:]) == ("…", "。Send [redacted].")
    assert len(shown["after"]) <= records.MAX_VALUE_LENGTH


def test_the_differences_are_bounded_and_the_rest_are_counted():
    found = fields({}, {f"key{n}": "x" * 10_000 for n in range(30)})
    assert (len(found["differences"]), found["more_differences"]) == (20, 10)
    assert {len(each["after"]) for each in found["differences"]} == {records.MAX_VALUE_LENGTH + 1}
