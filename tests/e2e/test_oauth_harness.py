"""The authorization server and the services of the OAuth tests refuse what real ones refuse."""

import httpx2
import pytest

from tests.support.oauth.provider import EXCHANGE, ON_BEHALF_OF, READ

JWT = "urn:ietf:params:oauth:token-type:jwt"


def call(service, token):
    return httpx2.get(f"{service.url}/me", headers={"Authorization": f"Bearer {token}"})


def forms(provider, service, **claims):
    token = provider.user_jwt("ann", **claims)
    return {
        EXCHANGE: {"subject_token": token, "subject_token_type": JWT, "audience": service.url, "scope": READ},
        ON_BEHALF_OF: {
            "assertion": token,
            "requested_token_use": "on_behalf_of",
            "scope": f"{service.url}/.default",
        },
        "client_credentials": {"resource": service.url, "scope": READ},
    }


def test_each_grant_gives_a_token_for_one_audience(provider, protected_api):
    users = []
    for grant, form in forms(provider, protected_api).items():
        token = provider.token_request(grant_type=grant, **form)[1]["access_token"]
        users.append(call(protected_api, token).json()["user"])
    assert users == ["ann", "ann", "sidegate"]
    assert provider.grants() == {EXCHANGE: 1, ON_BEHALF_OF: 1, "client_credentials": 1}
    assert call(protected_api, provider.user_jwt("ann")).status_code == 401


@pytest.mark.parametrize(
    ("grant", "claims", "changes", "error"),
    [
        (EXCHANGE, {"audience": "another"}, {}, "invalid_request"),
        (EXCHANGE, {"lifetime": -60}, {}, "invalid_request"),
        (EXCHANGE, {}, {"subject_token_type": ""}, "invalid_request"),
        (EXCHANGE, {}, {"audience": ""}, "invalid_target"),
        (EXCHANGE, {}, {"scope": "everything"}, "invalid_scope"),
        (EXCHANGE, {}, {"client_secret": "wrong"}, "invalid_client"),
        (ON_BEHALF_OF, {"audience": "another"}, {}, "invalid_grant"),
        (ON_BEHALF_OF, {}, {"requested_token_use": ""}, "invalid_request"),
        (ON_BEHALF_OF, {}, {"resource": "api://crm"}, "invalid_request"),
        (ON_BEHALF_OF, {}, {"scope": "api://crm/.default api://erp/.default"}, "invalid_scope"),
    ],
)
def test_a_faulty_request_gets_no_token(provider, protected_api, grant, claims, changes, error):
    form = forms(provider, protected_api, **claims)[grant] | changes
    assert provider.token_request(grant_type=grant, **form)[1]["error"] == error
    assert not provider.grants()
