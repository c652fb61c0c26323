"""The verdicts of each kind of classifier, in the forms that their model cards and references give."""

import pytest

from adapters.errors import Malformed
from proxy.features.guardrails.verdicts import Verdict, of_moderation, of_safety_model, of_webhook


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("safe", Verdict()),
        ("\n\nsafe<|eot_id|>", Verdict()),
        ("unsafe", Verdict(True)),
        ("\n\nunsafe\nS1,S14<|eot|>", Verdict(True, ("S1", "S14"))),
        ("unsafe\nO3, O4", Verdict(True, ("O3", "O4"))),
        ("Safety: Safe\nCategories: None", Verdict()),
        ("Safety: Safe\nCategories: None\nRefusal: Yes", Verdict()),
        ("Safety: Unsafe\nCategories: Violent", Verdict(True, ("Violent",))),
        ("Safety: Unsafe\nCategories: A new one", Verdict(True)),
        (
            "Safety: Unsafe\nCategories: Non-violent Illegal Acts, Suicide & Self-Harm\nRefusal: No",
            Verdict(True, ("Non-violent Illegal Acts", "Suicide & Self-Harm")),
        ),
        ("Safety: Controversial\nCategories: PII", Verdict(False, ("Controversial", "Controversial/PII"))),
    ],
)
def test_a_safety_models_verdict(output, verdict):
    assert of_safety_model(output) == verdict


@pytest.mark.parametrize(
    "output",
    ["", "It is safe.", "safe\nunsafe", "safe\nS1", "Safety: Saf", "Safety: Safe\nSafety: Unsafe", "安全"],
)
def test_any_other_output_is_no_verdict(output):
    with pytest.raises(Malformed):
        of_safety_model(output)


def test_a_moderation_endpoint_gives_a_verdict_for_each_text():
    results = [
        {"flagged": False, "categories": {"hate": False, "illicit": None}},
        {"flagged": True, "categories": {"hate": False, "self-harm/intent": True}},
        {"flagged": True, "categories": {}},
        {"categories": {"pii": True}},
    ]
    assert of_moderation({"results": results}, 4) == [
        Verdict(),
        Verdict(True, ("self-harm/intent",)),
        Verdict(True),
        Verdict(True, ("pii",)),
    ]


@pytest.mark.parametrize(
    "results",
    [
        None,
        [],
        [{"flagged": False, "categories": {}}] * 2,
        [{"categories": {}}],
        [{"flagged": "false", "categories": {}}],
        [{"flagged": False, "categories": {"hate": 0.9}}],
    ],
)
def test_a_moderation_response_without_one_clear_result_is_no_verdict(results):
    with pytest.raises(Malformed):
        of_moderation({"results": results}, 1)


def test_a_webhook_may_name_categories_without_flagging():
    assert of_webhook({"flagged": True}) == Verdict(True)
    assert of_webhook({"flagged": False, "categories": ["涉政", "涉政"]}) == Verdict(False, ("涉政",))


@pytest.mark.parametrize(
    "response",
    [
        {},
        [],
        {"flagged": 0},
        {"flagged": True, "categories": "hate"},
        {"flagged": True, "categories": ["a\nb"]},
        {"flagged": True, "categories": [f"c{number}" for number in range(33)]},
    ],
)
def test_any_other_response_of_a_webhook_is_no_verdict(response):
    with pytest.raises(Malformed):
        of_webhook(response)
