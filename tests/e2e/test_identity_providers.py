"""Tokens in the shapes that Amazon Cognito and Zitadel document, on the data port and the admin port."""

import time

import jwt
import pytest

from tests.support.sidecar import base_configuration

SECRET = "a-made-up-secret-of-some-thirty-two-characters"
ISSUER, PRODUCT, CONSOLE = "https://login.example", "1example23456789", "2example23456789"
ROLES = "cognito:groups"
REFUND = "/crm/orders/7/refund"


def configuration(url):
    return base_configuration(
        url,
        jwt={"issuer": ISSUER, "audience": PRODUCT, "secret": SECRET, "roles_claim": ROLES},
        admin={"audience": CONSOLE},
        roles={"boss": {"level": "admin"}},
    )


def token(roles=("boss",), **claims):
    claims |= {"iss": ISSUER, "exp": time.time() + 3600, "sub": "vera", ROLES: roles}
    return jwt.encode(claims, SECRET)


def statuses(sidecar, token):
    """Returns the status of a write on the data port, and that of an admin's read on the admin port."""
    written = sidecar.post(REFUND, headers={"X-Sidegate-User-Token": token})
    return written.status, sidecar.admin("/api/tools", {"Authorization": f"Bearer {token}"}).status


@pytest.mark.parametrize(
    ("claims", "wanted"),
    [
        ({"client_id": PRODUCT, "token_use": "access"}, (200, 401)),
        ({"client_id": CONSOLE, "token_use": "access"}, (401, 200)),
        ({"aud": PRODUCT, "token_use": "id"}, (200, 401)),
        ({"aud": CONSOLE, "client_id": PRODUCT, "token_use": "access"}, (401, 200)),
        ({"aud": "https://another.example", "client_id": PRODUCT, "token_use": "access"}, (401, 401)),
        ({"aud": [], "client_id": PRODUCT}, (401, 401)),
        ({"aud": None, "client_id": CONSOLE}, (401, 401)),
        ({"aud": {PRODUCT: 1}}, (401, 401)),
        ({"client_id": PRODUCT, "token_use": "refresh"}, (401, 401)),
        ({"client_id": f"{PRODUCT}0", "token_use": "access"}, (401, 401)),
        ({"token_use": "access"}, (401, 401)),
    ],
    ids=str,
)
def test_client_id_names_the_audience_only_of_an_access_token_without_aud(sidecar, upstream, claims, wanted):
    assert statuses(sidecar, token(**claims)) == wanted


@pytest.mark.parametrize(
    ("roles", "status"), [({"boss": {"1": "acme.example"}}, 200), ({"boss": False}, 403)]
)
def test_roles_may_be_the_keys_of_an_object(sidecar, upstream, roles, status):
    assert statuses(sidecar, token(roles, aud=PRODUCT))[0] == status
    assert statuses(sidecar, token(roles, aud=CONSOLE))[1] == status


def test_an_empty_tenant_claim_does_not_make_an_admin_of_every_tenant(sidecar):
    refused = sidecar.admin("/api/tools", {"Authorization": f"Bearer {token(aud=CONSOLE, tenant='')}"})
    assert (refused.status, b"claim is empty" in refused.body) == (401, True)
