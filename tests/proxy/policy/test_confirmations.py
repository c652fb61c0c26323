"""The reasons in a decision, and the groups of approvers that they need."""

import pytest
from hypothesis import given, strategies

from proxy.config.sections.tools import Approvers
from proxy.policy import confirmations
from proxy.policy.confirmations import ADMINS, ApproverGroup, approvers_needed, reasons_in, unmet
from proxy.policy.decision import Decision

FINANCE, LEAD, USER = ApproverGroup(roles=("finance",)), ApproverGroup(roles=("lead",)), ApproverGroup(True)
FOR_FINANCE = {"code": "CAP", "approvers": {"roles": ["finance"]}}
REASONS = ["Large", FOR_FINANCE, {"approvers": {"user": True}}, {"approvers": {"roles": ["lead", "finance"]}}]


def decision(**members):
    return Decision.of({"allow": True, "redact": {"fields": []}} | members)


@pytest.mark.parametrize(
    ("members", "reasons"),
    [
        ({"confirm": False, "confirm_reasons": []}, []),
        ({"confirm": True}, ["A policy rule asks for approval."]),
        ({"confirm": True, "confirm_reasons": []}, ["A policy rule asks for approval."]),
        ({"confirm": False, "confirm_reasons": ["乙", {"code": "CAP"}]}, ["CAP", "乙"]),
        ({"allow": False, "confirm": True, "confirm_reasons": ["Large"]}, []),
    ],
)
def test_an_allowed_call_waits_exactly_when_it_has_a_reason(members, reasons):
    made = decision(**members)
    assert (made.confirm, [each["message"] for each in made.confirm_reasons]) == (bool(reasons), reasons)


@pytest.mark.parametrize(
    "approvers", [["finance"], "finance", None, {"roles": [1]}, {"user": "yes"}, {"admin": True}]
)
def test_mistyped_approvers_are_an_error(approvers):
    with pytest.raises(ValueError, match="`approvers` of a reason"):
        reasons_in([{"approvers": approvers}])


def test_the_bound_on_reasons_drops_no_approver():
    kept = reasons_in([*({"code": f"A{number}"} for number in range(100)), FOR_FINANCE])
    assert (len(kept), approvers_needed(kept, None)) == (confirmations.MAX_REASONS + 1, [ADMINS, FINANCE])


@pytest.mark.parametrize(
    ("reasons", "of_tool", "needed"),
    [
        (["Large"], None, [ADMINS]),
        (["Large"], {"roles": ["lead"]}, [LEAD]),
        ([FOR_FINANCE], {"roles": ["lead"]}, [FINANCE]),
        ([FOR_FINANCE, "Large"], {"roles": ["lead"]}, [LEAD, FINANCE]),
        ([FOR_FINANCE, "Large"], {"roles": ["finance"]}, [FINANCE]),
        ([{"approvers": {"user": True}}, "Large"], None, [ADMINS, USER]),
    ],
)
def test_a_reason_without_approvers_is_for_the_tools_or_an_admin(reasons, of_tool, needed):
    assert approvers_needed(reasons_in(reasons), of_tool and Approvers(**of_tool)) == needed


@given(strategies.lists(strategies.sampled_from(REASONS), min_size=1), strategies.sampled_from(REASONS))
def test_a_further_reason_never_makes_a_call_easier_to_approve(reasons, further):
    before, after = (approvers_needed(reasons_in(each), None) for each in (reasons, [*reasons, further]))
    assert unmet(before, after) == []


def test_an_approval_counts_only_for_a_group_that_has_all_who_could_have_given_it():
    either = ApproverGroup(roles=("finance", "lead"))
    assert unmet([either, ADMINS], [FINANCE]) == [ADMINS]
    assert unmet([FINANCE, USER], [either, ADMINS]) == [FINANCE, USER]


def test_an_explanation_has_each_message_once_as_a_sentence():
    reasons = [{"message": each} for each in ("Large ", "Large", "", "超额。")]
    assert confirmations.explanation_of(reasons) == "Large. 超额。"
