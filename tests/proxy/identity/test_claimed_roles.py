import pytest

from proxy.config.schema import Agent, Config
from proxy.config.sections.identity import Jwt
from proxy.identity.users import verified_user

ROLES, OWNER = "urn:zitadel:iam:org:project:roles", "urn:zitadel:iam:user:resourceowner"
GRANTED = {"clerk": {"1": "acme.example", "2": "globex.example"}, "boss": {"2": "globex.example"}}


def roles_of(claimed, tenant_claim="tenant", **claims):
    jwt = Jwt(issuer="i", audience="a", roles_claim=ROLES, tenant_claim=tenant_claim)
    return verified_user(Config(), Agent(), jwt, {"sub": "vera", ROLES: claimed, **claims}, None).token_roles


@pytest.mark.parametrize(
    ("claimed", "roles"),
    [
        ("clerk boss", ["clerk", "boss"]),
        (["clerk", 7, None], ["clerk"]),
        (GRANTED, ["clerk", "boss"]),
        ([GRANTED], ["clerk", "boss"]),
        ({"clerk": True, "cook": {}, "boss": False, "chief": None, "owner": "false"}, ["clerk", "cook"]),
        (7, []),
    ],
    ids=str,
)
def test_each_shape_of_the_claim(claimed, roles):
    assert roles_of(claimed) == roles


@pytest.mark.parametrize(
    ("tenant_claim", "claims", "roles"),
    [
        (f"{OWNER}:id", {f"{OWNER}:id": "1"}, ["clerk"]),
        (f"{OWNER}:id", {f"{OWNER}:id": "3"}, []),
        (f"{OWNER}:name", {f"{OWNER}:name": "ACME", f"{OWNER}:id": "1"}, ["clerk"]),
        ("tenant", {"tenant": "acme.example"}, ["clerk"]),
        ("tenant", {"tenant": "2"}, ["clerk", "boss"]),
        ("tenant", {"tenant": "no organization"}, ["clerk", "boss"]),
    ],
    ids=str,
)
def test_a_role_in_another_organization_does_not_count_in_the_tenant(tenant_claim, claims, roles):
    assert roles_of(GRANTED, tenant_claim, **claims) == roles
