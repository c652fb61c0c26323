import pytest

from proxy.config.schema import Agent, Config
from proxy.config.sections.identity import Jwt
from proxy.identity.users import stated_user, verified_user

TRUSTING, WARY = Agent(trust_user=True), Agent()
JWT = Jwt(issuer="i", audience="a", roles_claim="realm.roles")
CONFIG = Config(
    roles={"operator": {"level": "execution"}, "auditor": {"reveal": ["phone"]}},
    users={"ida": {"tenant": "acme", "roles": ["operator", "auditor"]}},
)


def test_a_trusted_name_selects_roles_and_cannot_change_its_tenant():
    user = stated_user(CONFIG, TRUSTING, "ida", "globex")
    assert (user.trusted_tenant, user.level, user.reveal) == ("acme", "execution", ["phone"])


def test_an_untrusted_name_is_only_a_label():
    user = stated_user(CONFIG, WARY, "ida", "acme")
    assert (user.id, user.trusted_tenant, user.roles, user.reveal) == ("ida", None, ["default"], [])


@pytest.mark.parametrize(
    ("roles", "level"),
    [
        ({}, "execution"),
        ({"boss": {"level": "admin"}}, "read_only"),
        ({"default": {"level": "admin"}}, "admin"),
    ],
)
def test_the_level_of_a_user_without_a_role(roles, level):
    assert stated_user(Config(roles=roles), TRUSTING, "stranger", None).level == level


def test_a_token_gives_roles_and_its_tenant_beats_the_header():
    claims = {"sub": 7, "tenant": "globex", "realm": {"roles": ["operator"]}}
    user = verified_user(CONFIG, TRUSTING, JWT, claims, "acme")
    assert (user.id, user.trusted_tenant, user.level, user.verified) == ("7", "globex", "execution", True)


def test_the_same_id_in_another_tenant_is_another_person():
    assert verified_user(CONFIG, WARY, JWT, {"sub": "ida", "tenant": "globex"}, None).roles == ["default"]
    assert verified_user(CONFIG, WARY, JWT, {"sub": "ida"}, "globex").trusted_tenant == "acme"
