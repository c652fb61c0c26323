"""What an issued key fixes, what a request for one may say, and how one is kept out of a body."""

from types import SimpleNamespace

import pytest

from adapters.errors import Malformed
from proxy.config.schema import Config
from proxy.core.caller import UNIDENTIFIED
from proxy.core.key_masking import masked_chunks
from proxy.core.route import Route
from proxy.errors import ProxyError
from proxy.identity import body_members, key_terms, key_text
from proxy.identity.agents import Agents, digest_of
from proxy.identity.caller import ClientContext
from proxy.identity.issued_key import IssuedKey
from proxy.identity.key_users import user_of
from tests.support.sidecar import merged

SETTINGS = {
    "jwt": {"issuer": "https://login.example", "audience": "sidegate", "secret": "made-up" * 5},
    "upstreams": {"files": {"kind": "mcp", "url": "http://127.0.0.1:9/mcp"}},
    "roles": {"root": {"level": "admin"}},
    "users": {"boss": {"roles": ["root"]}, "rivals-boss": {"tenant": "rival", "roles": ["root"]}},
    "tools": {"crm.refund": {}},
    "agents": {
        "plain": {"key": ["sg-new", "sg-old"], "delegates_to": ["trusting", "strict"], "models": ["gpt-*"]},
        "trusting": {"trust_user": True, "tools": ["crm.*", "shell.*"]},
        "strict": {"require_jwt": True},
    },
}
CONFIG = Config.model_validate(SETTINGS)
DELEGATED = {"delegator": "plain", "configured_parent": digest_of("sg-old")}


@pytest.mark.parametrize(
    ("agent", "terms", "stated", "claims", "expected"),
    [
        ("plain", {}, "boss", None, ("boss", None, False, "read_only")),
        ("plain", {"user": "boss"}, "ida", None, ("boss", None, True, "admin")),
        ("trusting", {"user": "ida"}, "boss", None, ("ida", None, True, "read_only")),
        ("plain", {"tenant": "acme"}, "boss", None, ("boss", "acme", False, "read_only")),
        ("trusting", {"tenant": "acme"}, "boss", None, ("boss", "acme", True, "admin")),
        ("trusting", {"tenant": "acme"}, "rivals-boss", None, "ANOTHER_TENANT"),
        ("plain", {"tenant": "acme"}, None, {"sub": "ida"}, ("ida", "acme", True, "read_only")),
        ("plain", {"user": "ida"}, None, {"sub": "ida", "tenant": "rival"}, "ANOTHER_TENANT"),
        ("strict", {"user": "ida"}, None, None, "UNAUTHENTICATED"),
        ("strict", {"user": "ida"}, None, {"sub": "ida", "roles": ["root"]}, ("ida", None, True, "admin")),
        ("trusting", DELEGATED | {"user": "boss"}, None, None, ("boss", None, False, "read_only")),
        ("trusting", DELEGATED, "boss", None, (None, None, False, "read_only")),
        ("trusting", DELEGATED, None, {"sub": "boss"}, "ANOTHER_USER"),
        ("strict", DELEGATED | {"user": "ida"}, None, None, "UNAUTHENTICATED"),
        (
            "strict",
            DELEGATED | {"user": "a", "claims": {"sub": "a"}},
            "b",
            None,
            ("a", None, True, "read_only"),
        ),
    ],
)
def test_the_user_of_a_call(agent, terms, stated, claims, expected):
    try:
        user = user_of(CONFIG, IssuedKey("key_a", agent, **terms), stated, "stated-tenant", claims)
        found = user.id, user.trusted_tenant, user.trusted, user.level
    except ProxyError as error:
        found = error.reasons[0]["code"] if error.reasons else error.code
    assert found == expected


@pytest.mark.parametrize(
    ("plain", "is_orphaned"),
    [({}, False), ({"key": "sg-old"}, False), ({"key": "sg-new"}, True), ({"delegates_to": []}, True)],
)
def test_a_delegated_key_lasts_while_the_configuration_supports_its_root(plain, is_orphaned):
    agents = Agents(Config.model_validate(merged(SETTINGS, {"agents": {"plain": plain}})))
    assert bool(agents.refusal_of(IssuedKey("key_a", "trusting", **DELEGATED))) is is_orphaned
    assert agents.refusal_of(
        IssuedKey("key_b", "trusting", delegator="plain")
    )  # It is not the default agent.
    assert agents.refusal_of(IssuedKey("key_c", "gone"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, None),
        *(({"expires_in": each}, 3700) for each in (3600, 3600.0, "3600", "1h", "60 min")),
        ({"expires_at": "1970-01-02"}, 86400),
        ({"expires_at": "1970-01-02T08:00:00+08:00"}, 86400),
        ({"expires_at": 86400}, 86400),
    ],
)
def test_an_expiry_is_read_as_people_write_it(given, expected):
    assert body_members.expiry_in(given, now=100) == expected


@pytest.mark.parametrize(
    "given",
    [
        *({"expires_in": each} for each in (0, -5, "", "soon", True, [], 10**30)),
        *({"expires_at": each} for each in (99, "1970-01-02T08:00:00", "tomorrow", True, {}, 10**400)),
        {"expires_in": 5, "expires_at": 500},
    ],
)
def test_an_expiry_that_is_unclear_or_past_is_an_error(given):
    with pytest.raises(Malformed):
        body_members.expiry_in(given, now=100)


@pytest.mark.parametrize(
    "given",
    [
        *({"deny_tools": [each]} for each in ("crm.refunt", "files.reed_file", "files", "erp.*", "", 7)),
        *({"tools": each} for each in (["!crm.refund"], "crm.refund，shell.ls", {"crm.refund": True})),
        {"models": ["claude"]},
        {"level": "readonly"},
        {"level": ["admin"]},
    ],
)
def test_a_mistyped_grant_is_an_error(given):
    with pytest.raises(Malformed):
        key_terms.grants_in(given, CONFIG, "trusting", {"files": ["read_file"]})


def test_a_grant_may_name_a_tool_that_only_the_product_or_a_server_knows():
    given = {"tools": "crm.*", "deny_tools": ["shell.rm", "files.delete", "web_search"], "models": []}
    assert key_terms.grants_in(given, CONFIG, "trusting", {}) == given | {"tools": ["crm.*"]}


@pytest.mark.anyio
@pytest.mark.parametrize("size", [1, 7, 61, 62, 500])
async def test_a_key_is_masked_wherever_a_stream_is_cut(size):
    key = key_text.new_key()
    context = ClientContext(issued_key=IssuedKey(key_text.id_of(key), "plain"))
    flow = SimpleNamespace(caller=UNIDENTIFIED._replace(context=context), route=Route())
    body = f"密钥 ssg-{key}{key} sg-issued-short sg-iss".encode()

    async def chunks():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    stand_in = f"redacted-{context.issued_key.id}-".ljust(len(key), "x")
    passed = b"".join([each async for each in masked_chunks(flow, chunks())])
    assert passed == body.replace(key.encode(), stand_in.encode())
