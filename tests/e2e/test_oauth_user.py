"""Users connect their own accounts, at a real authorization server and an MCP server of the official SDK."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import count
from urllib.parse import parse_qs, urlsplit

import httpx2
import mcp
import pytest
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from starlette.requests import Request
from starlette.responses import Response

from proxy.identity.bearer import unverified_claims
from tests.support.mcp_clients import each_revision
from tests.support.oauth.browser import sign_in
from tests.support.oauth.consent import User, code_on, link_in
from tests.support.oauth.provider import CLIENT_SECRET, READ, WRITE
from tests.support.oauth.services import protected_mcp_server
from tests.support.programs import eventually
from tests.support.redis_servers import Redis, namespace
from tests.support.sidecar import command, merged
from tests.support.suspensions import suspended

ADMIN_TOKEN = "made-up-admin-token"
ADMIN = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
_numbers = count()


def configuration(provider, notes, api):
    tolerant = {"breaker": {"failures": 100_000}}
    of_crm = {
        "type": "oauth_user",
        "authorization_url": provider.authorization_url,
        "token_url": provider.token_url,
        "revocation_url": provider.revocation_url,
        "client_id": "crm-client",
        "client_secret": CLIENT_SECRET,
        "scope": READ,
        "resource": api.url,
    }
    agent = {"trust_user": True, "tools": ["notes.*", "crm.*", "strict.*"]}
    return {
        "admin": {"token": ADMIN_TOKEN, "audience": "sidegate-admin"},
        "jwt": provider.jwt_section(),
        "roles": {"boss": {"level": "admin"}, "default": {"level": "execution"}},
        "approvals": {"wait": "0s"},
        "connections": {
            "sign_in": {"client_id": "sidegate-sign-in", "client_secret": CLIENT_SECRET},
            "return_urls": {"shop": "https://shop.example/connected?from=sidegate"},
        },
        "upstreams": {
            "notes": {"kind": "mcp", "url": notes.url, "auth": {"type": "oauth_user"}} | tolerant,
            "crm": {"kind": "http", "url": api.url, "auth": of_crm, "passthrough": ["/raw"]} | tolerant,
        },
        "agents": {
            "chat": agent | {"key": "sg-chat", "delegates_to": ["helper"]},
            "helper": agent | {"key": "sg-helper"},
            "shop": agent | {"key": "sg-shop"},
            "narrow": {"key": "sg-narrow", "trust_user": True, "tools": ["notes.whoami"]},
            "public": {"key": "sg-public", "tools": agent["tools"]},
        },
        "tools": {
            "crm.me": {"upstream": "crm", "request": "GET /me", "permission": "read_only"},
            "crm.cached": {
                "upstream": "crm",
                "request": "GET /cached",
                "permission": "read_only",
                "cache": "1h",
            },
            "crm.refund": {"upstream": "crm", "request": "POST /refund", "requires_confirmation": True},
        },
    }


@pytest.fixture(scope="module")
def shared(module_sidecar, shared_provider, shared_protected_mcp, shared_protected_api, strict_server):
    flow = [{"id": "me", "tool": "crm.me"}, {"answer": "Done."}]
    further = {
        "models": {"unasked": {"upstream": "openai"}},
        "upstreams": {
            "openai": {"kind": "openai", "url": strict_server.url},
            "strict": {"kind": "mcp", "url": strict_server.url, "auth": {"type": "oauth_user"}},
        },
        "tools": {"strict.add_note_for_all": {"upstream": "strict", "requires_confirmation": True}},
        "agents": {
            "desk": {
                "key": "sg-desk",
                "trust_user": True,
                "tools": ["crm.me"],
                "models": ["unasked"],
                "run": {"model": "unasked", "planning": "flow", "flow": flow},
            }
        },
    }
    config = configuration(shared_provider, shared_protected_mcp, shared_protected_api)
    running = module_sidecar(merged(config, further))
    shared_provider.add_client("crm-client", f"{running.url}/oauth/callback/crm")
    shared_provider.add_client("sidegate-sign-in", f"{running.url}/oauth/sign-in")
    return running


@pytest.fixture
def sidecar(shared, provider, protected_mcp, protected_api):
    return shared


@pytest.fixture
def ann():
    """Returns the name of a user who has connected nothing."""
    return f"ann-{'abcdefghij'[(number := next(_numbers)) // 10]}{'abcdefghij'[number % 10]}"


def named(user, agent="chat", **more):
    return {"X-Sidegate-Key": f"sg-{agent}", "X-Sidegate-User": user} | more


def verified(provider, user, agent="public", **claims):
    return {"X-Sidegate-Key": f"sg-{agent}", "X-Sidegate-User-Token": provider.user_jwt(user, **claims)}


def link_for(sidecar, headers, tool="crm.me"):
    refusal = sidecar.post(f"/tools/{tool}", {}, headers)
    assert (refusal.status, refusal.code) == (403, "CONSENT_REQUIRED"), refusal.body
    assert refusal.error["message"].endswith(refusal.error["connect_url"])
    return refusal.error["connect_url"]


def connect(sidecar, headers, account, tool="crm.me"):
    code = code_on(User(account).consent(link_for(sidecar, headers, tool)).text)
    confirmed = sidecar.post(f"/connections/{tool.partition('.')[0]}/confirm", {"code": code}, headers)
    assert confirmed.status == 200, confirmed.body
    return confirmed.json["data"]


def account_of(sidecar, headers, tool="crm.me"):
    response = sidecar.post(f"/tools/{tool}", {}, headers)
    return response.json["data"]["user"] if response.status == 200 else response.code


def admin(sidecar, method, target, headers=ADMIN):
    return sidecar.call(method, target, None, headers, address=sidecar.admin_address)


@asynccontextmanager
async def client_of(sidecar, path, mode, headers, **options):
    async with httpx2.AsyncClient(headers=headers, timeout=30) as http:
        transport = streamable_http_client(f"{sidecar.url}/{path}", http_client=http)
        async with mcp.Client(transport, mode=mode, **options) as client:
            yield client


async def names_of(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)


def data_of(result):
    assert not result.is_error, result
    return result.structured_content.get("data", result.structured_content)


# MCP clients


@each_revision
@pytest.mark.parametrize(("path", "prefix"), [("notes", ""), ("mcp", "notes_")])
def test_a_client_is_asked_to_open_the_link_and_goes_on_in_the_same_session(
    sidecar, provider, protected_mcp, user_browser, ann, mode, path, prefix
):
    opened = []

    def open_link(url):
        # Chromium is slow, so it takes one of the four ways.
        if (mode, path) != ("auto", "notes"):
            return User(ann).consent(url).text

        def sign_in_first(page):
            assert page.inner_text("dl").split() == [
                "Service",
                "notes",
                "(127.0.0.1)",
                "Agent",
                "public",
                "User",
                ann,
            ]
            assert page.evaluate("getComputedStyle(document.body).maxWidth") == "576px"  # The CSP lets it be.
            with page.expect_navigation():
                page.get_by_role("button", name="Continue").click()
            sign_in(page, ann)

        return user_browser.consent(url, ann, first=sign_in_first).text

    async def accept(_, params):
        assert params.mode == "url"
        opened.append(asyncio.create_task(asyncio.to_thread(open_link, params.url)))
        return types.ElicitResult(action="accept")  # The user is not done yet.

    async def main():
        async with client_of(
            sidecar, path, mode, verified(provider, ann), elicitation_callback=accept
        ) as client:
            assert f"{prefix}sidegate_connect" in await names_of(client)
            if mode == "legacy":
                with pytest.raises(mcp.MCPError) as raised:
                    await client.call_tool(f"{prefix}sidegate_connect")
                (asked,) = mcp.UrlElicitationRequiredError.from_error(raised.value.error).elicitations
                await accept(None, asked)
                await opened[0]
            first = await client.call_tool(f"{prefix}add_note", {"text": "Hi"})
            (page,) = await asyncio.gather(*opened)
            assert "notes is connected" in page
            listed = [name for name in await names_of(client) if not name.startswith(("crm_", "strict_"))]
            assert listed == [f"{prefix}add_note", f"{prefix}whoami"]
            protected_mcp.reject_tokens_so_far()
            return data_of(first), data_of(await client.call_tool(f"{prefix}whoami"))

    first, second = asyncio.run(main())
    assert first == second
    assert (first["user"], sorted(first["scopes"])) == (ann, [READ, WRITE])
    assert protected_mcp.calls == [(ann, "add_note"), (ann, "whoami")]
    assert provider.grants() == {"authorization_code": 2, "refresh_token": 1}
    *_, of_code, of_refresh = (each["params"] for each in provider.requests("token"))
    assert of_code["resource"] == of_refresh["resource"] == protected_mcp.url


@each_revision
def test_a_client_without_elicitation_gets_text_and_passes_on_the_code(sidecar, ann, mode):
    notices = []

    async def note(message):
        notices.append(getattr(message, "method", None))

    async def main():
        async with client_of(sidecar, "notes", mode, named(ann, "narrow"), message_handler=note) as client:
            assert await names_of(client) == ["sidegate_connect"]
            refusal = await client.call_tool("sidegate_connect")
            assert refusal.is_error
            assert refusal.content[-1].annotations.audience == ["user"]
            page = await asyncio.to_thread(User("work-account").consent, link_in(refusal.content[-1].text))
            assert (await client.call_tool("whoami")).structured_content["error"]["needs_code"]
            code = code_on(page.text)
            for _ in range(2):
                assert data_of(await client.call_tool("sidegate_connect", {"code": code.lower()}))[
                    "connected"
                ]
            assert await names_of(client) == ["sidegate_connect", "whoami"]
            assert data_of(await client.call_tool("whoami"))["user"] == "work-account"
            return code

    code = asyncio.run(main())
    assert ("notifications/tools/list_changed" in notices) == (mode == "legacy")
    assert code.lower() not in sidecar.everything_written().lower()


@pytest.mark.parametrize("where", ["client", "browser"])
def test_a_user_who_says_no_ends_the_wait(sidecar, ann, where):
    async def answer(_, params):
        if where == "browser":
            assert (await asyncio.to_thread(User(ann, "deny").consent, params.url)).status_code == 403
        return types.ElicitResult(action="accept" if where == "browser" else "decline")

    async def main():
        async with client_of(sidecar, "notes", "auto", named(ann), elicitation_callback=answer) as client:
            return await client.call_tool("whoami")

    assert asyncio.run(main()).structured_content["error"]["code"] == "CONSENT_REQUIRED"


def test_a_session_outlasts_a_connection_but_the_servers_session_does_not(sidecar, protected_mcp, ann):
    def server_sessions():
        return {headers.get("mcp-session-id") for *_, headers in protected_mcp.requests} - {None}

    async def main():
        connect(sidecar, named(ann), "first", "notes.sidegate_connect")
        async with client_of(sidecar, "notes", "legacy", named(ann)) as client:
            assert data_of(await client.call_tool("whoami"))["user"] == "first"
            before = server_sessions()
            assert sidecar.call("DELETE", "/connections/notes", None, named(ann)).status == 200
            assert (await client.call_tool("whoami")).structured_content["error"][
                "code"
            ] == "CONSENT_REQUIRED"
            # The stream of notifications, which the first token opened, ends too.
            await asyncio.to_thread(
                eventually, lambda: [each for each in sidecar.records(ann) if "CONNECTION_ENDED" in str(each)]
            )
            connect(sidecar, named(ann), "second", "notes.sidegate_connect")
            protected_mcp.requests.clear()
            assert data_of(await client.call_tool("whoami"))["user"] == "second"
            assert len(before) == len(server_sessions()) == 1
            assert before != server_sessions()

    asyncio.run(main())


def test_a_session_is_its_callers_alone(sidecar, ann):
    offer = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    begun = sidecar.post(
        "/notes", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": offer}, named(ann)
    )
    session, ping = (
        {"Mcp-Session-Id": begun.headers["Mcp-Session-Id"]},
        {"jsonrpc": "2.0", "id": 2, "method": "ping"},
    )
    assert sidecar.record(begun)["upstream"] == "notes"
    assert sidecar.post("/notes", ping, named("bob", **session)).status == 403
    assert sidecar.post("/notes", ping, named(ann, **session)).json["result"] == {}
    assert sidecar.call("DELETE", "/notes", None, named(ann, **session)).status == 200
    assert sidecar.post("/notes", ping, named(ann, **session)).status == 404
    assert sidecar.post("/notes", ping, {"X-Sidegate-Key": "sg-public"}).status == 401


# The link


def test_every_endpoint_gives_the_same_link_before_anybody_is_asked(sidecar, protected_api, ann):
    link = link_for(sidecar, named(ann))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "crm_refund"}}
    read = {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": "notes://a"}}
    for method, path, body in [
        ("POST", "/tools/crm.refund", {}),
        ("POST", "/crm/refund", {}),
        ("GET", "/crm/raw", None),
        ("POST", "/mcp", call),
    ]:
        response = sidecar.call(method, path, body, named(ann))
        assert link_in(response.body.decode()) == link
        assert sidecar.record(response)["outcome"] == "refused"
    assert link_in(sidecar.post("/notes", read, named(ann)).error["message"]) != link
    assert not protected_api.requests
    assert ann not in admin(sidecar, "GET", "/api/approvals").body.decode()
    sidecar.record(sidecar.post("/tools/crm.refund", {"note": f"See {link}"}, named(ann)))
    assert link.rpartition("/")[2] not in sidecar.everything_written()


@pytest.mark.parametrize("headers", [{"X-Sidegate-Key": "sg-chat"}, named("ann", "public")])
def test_a_user_for_whom_nothing_vouches_gets_no_link(sidecar, headers):
    for response in (sidecar.post("/tools/crm.me", {}, headers), sidecar.get("/connections", headers)):
        assert response.reasons == ["IDENTITY_REQUIRED"]
    assert "sidegate_connect" not in sidecar.get("/tools", headers).body.decode()


def test_a_link_survives_previews_and_works_once(sidecar):
    user = "<b>张三</b>\u202e"
    link = link_for(sidecar, named(user))
    for _ in range(2):
        page = httpx2.get(link)
        assert "&lt;b&gt;张三&lt;/b&gt;\\u202e" in page.text
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert httpx2.head(link).status_code == 200
    assert httpx2.post(link).status_code == 403  # As another site's form would, it has no cookie.
    assert User("zhang").consent(link).status_code == 200
    assert httpx2.get(link).status_code == 410
    assert link_for(sidecar, named(user)) != link


def test_a_link_connects_nothing_while_its_user_is_suspended(sidecar, provider, ann):
    link, browser = link_for(sidecar, named(ann)), User(ann)
    with suspended(sidecar, user=ann):
        page = httpx2.get(link)
    assert (page.status_code, "is suspended" in page.text) == (403, True)
    with browser.http:
        callback = browser.follow(browser.press_continue(link), until="/oauth/callback")
        with suspended(sidecar, user=ann):
            assert (browser.http.get(callback).status_code, provider.grants()) == (403, {})


def test_a_forwarded_link_connects_nobody_without_its_code(sidecar, ann):
    code = code_on(User("bob").consent(link_for(sidecar, named(ann))).text)
    assert account_of(sidecar, named(ann)) == "CONSENT_REQUIRED"
    others = [named("bob"), named(ann, "shop"), named(ann, **{"X-Sidegate-Tenant": "acme"})]
    for headers, given in [
        *((each, code) for each in others),
        (named(ann), "BBBB-BBBB-BBBB-BBBB"),
        (named(ann), ""),
    ]:
        assert sidecar.post("/connections/crm/confirm", {"code": given}, headers).reasons == ["WRONG_CODE"]
        assert account_of(sidecar, headers) == "CONSENT_REQUIRED"


def test_a_forwarded_link_is_refused_at_the_sign_in(sidecar, provider, ann):
    headers = verified(provider, ann, tenant="acme")
    provider.configure(tenants={ann: "other", "bob": "acme"})
    for account in ("bob", ann):
        page = User(account).consent(link_for(sidecar, headers))
        assert (page.status_code, "made for another user" in page.text) == (403, True)
    assert account_of(sidecar, headers) == "CONSENT_REQUIRED"
    provider.configure(tenants={ann: "acme"})
    assert "crm is connected" in User(ann).consent(link_for(sidecar, headers)).text
    assert account_of(sidecar, headers) == ann
    steps = [
        (each["step"], each.get("code")) for each in sidecar.records(ann) if each["event"] == "connection"
    ]
    assert steps == [("refused", "ANOTHER_USER"), ("refused", "ANOTHER_USER"), ("connected", None)]


def test_only_the_browser_that_began_can_finish(sidecar, provider, ann):
    alice, bob = User(ann), User("bob")
    with alice.http, bob.http:
        to_consent = alice.press_continue(link_for(sidecar, named(ann))).headers["Location"]
        bob.http.get(link_for(sidecar, named("bob")))
        page = bob.follow(bob.http.get(to_consent))
        assert alice.http.get(page.url).status_code == 400  # Not even if Bob tells her where he landed.
    assert (page.status_code, "another browser" in page.text) == (400, True)
    assert not provider.grants()


@pytest.mark.parametrize(
    "change",
    [
        lambda url: url.copy_set_param("iss", "https://other.example"),
        lambda url: url.copy_remove_param("iss"),
        lambda url: url.copy_with(path="/oauth/callback/crm"),
    ],
)
def test_a_code_that_may_be_another_servers_is_not_redeemed(sidecar, provider, ann, change):
    user = User(ann)
    with user.http:
        link = link_for(sidecar, named(ann), "notes.sidegate_connect")
        callback = user.follow(user.press_continue(link), until="/oauth/callback")
        assert user.http.get(change(httpx2.URL(callback))).status_code == 400
    assert not provider.grants()


def test_a_product_with_a_page_of_its_own_gets_the_code(sidecar, ann):
    headers = named(ann, "shop")
    returned = User(ann).consent(link_for(sidecar, headers), until="https://shop.example/connected")
    query = parse_qs(urlsplit(returned).query)
    assert (query["from"], query["upstream"]) == (["sidegate"], ["crm"])
    confirm = "/connections/crm/confirm", {"code": query["code"][0]}, headers
    assert [sidecar.post(*confirm).status for _ in range(2)] == [200, 403]
    assert account_of(sidecar, headers) == ann
    assert account_of(sidecar, named(ann)) == "CONSENT_REQUIRED"  # Another agent needs a consent of its own.


# Refreshing and revoking


def test_a_rejected_refresh_leads_to_a_new_link_and_an_outage_does_not(sidecar, provider, protected_api, ann):
    for user in (ann, f"{ann}2"):
        connect(sidecar, named(user), user)
        assert account_of(sidecar, named(user)) == user
    protected_api.reject_tokens_so_far()
    provider.withdraw_consent(ann)
    link_for(sidecar, named(ann))
    assert sidecar.get("/connections", named(ann)).json["data"] == []
    provider.configure(outage=503)
    assert account_of(sidecar, named(f"{ann}2")) == "TOKEN_UNAVAILABLE"
    assert len(sidecar.get("/connections", named(f"{ann}2")).json["data"]) == 1


def test_revocation_ends_the_token_the_cache_and_a_held_call(sidecar, provider, protected_api, ann):
    made = connect(sidecar, named(ann), "first")
    assert sidecar.get("/connections", named(ann)).json["data"] == [made]
    assert [account_of(sidecar, named(ann), "crm.cached") for _ in range(2)] == ["first"] * 2
    approval = sidecar.post("/tools/crm.refund", {}, named(ann)).json["data"]["approval_id"]

    revoked = sidecar.call("DELETE", "/connections/crm", None, named(ann)).json["data"]
    assert (revoked["id"], revoked["revoked_at_server"]) == (made["id"], True)
    refresh = provider.requests("revocation")[0]["params"]["token"]
    again = {"grant_type": "refresh_token", "refresh_token": refresh, "client_id": "crm-client"}
    assert provider.token_request(**again)[1]["error"] == "invalid_grant"
    assert sidecar.call("DELETE", "/connections/crm", None, named(ann)).status == 404
    assert account_of(sidecar, named(ann), "crm.cached") == "CONSENT_REQUIRED"
    assert admin(sidecar, "POST", f"/api/approvals/{approval}/approve").status == 200
    eventually(lambda: [each for each in sidecar.records(approval) if "CONNECTION_ENDED" in str(each)])

    connect(sidecar, named(ann), "second")
    assert account_of(sidecar, named(ann), "crm.cached") == "second"
    assert protected_api.calls == [("first", "GET /api/cached"), ("second", "GET /api/cached")]


def test_a_delegated_key_uses_its_delegators_connection_and_cannot_change_it(sidecar, ann):
    connect(sidecar, named(ann, "helper"), "of-the-helper")
    held = {"X-Sidegate-Key": sidecar.post("/agent/v1/delegate", {"agent": "helper"}, named(ann)).json["key"]}
    given = {"code": code_on(User("in-chat").consent(link_for(sidecar, held)).text)}
    for path in ("/connections/crm/confirm", "/tools/crm.sidegate_connect"):
        assert sidecar.post(path, given, held).reasons == ["CONNECTION_NOT_DELEGATED"]
    assert sidecar.post("/connections/crm/confirm", given, named(ann)).status == 200
    assert sidecar.call("DELETE", "/connections/crm", None, held).reasons == ["CONNECTION_NOT_DELEGATED"]
    assert account_of(sidecar, held) == "in-chat"


def test_an_approved_call_is_sent_with_its_users_token(sidecar, provider, protected_api, ann):
    headers = verified(provider, ann, tenant="acme")
    provider.configure(tenants={ann: "acme"})
    User(ann).consent(link_for(sidecar, headers))
    approval = sidecar.post("/tools/crm.refund", {}, headers).json["data"]["approval_id"]
    admin(sidecar, "POST", f"/api/approvals/{approval}/approve")
    assert eventually(lambda: protected_api.calls) == [(ann, "POST /api/refund")]


def test_an_admin_lists_and_revokes_within_the_tenant(sidecar, provider, ann):
    acme, other = (named(ann, **{"X-Sidegate-Tenant": each}) for each in ("acme", "other"))
    of_acme, of_other = connect(sidecar, acme, "one"), connect(sidecar, other, "two")
    token = provider.user_jwt("boss", "sidegate-admin", tenant="acme", roles=["boss"])
    boss = {"Authorization": f"Bearer {token}"}
    assert admin(sidecar, "GET", f"/api/connections?user={ann}", boss).json["connections"] == [of_acme]
    assert admin(sidecar, "DELETE", f"/api/connections/{of_other['id']}", boss).status == 404
    assert admin(sidecar, "DELETE", "/api/connections?tenant=other", boss).status == 403
    assert [admin(sidecar, "DELETE", f"/api/connections{each}").status for each in ("", "?user=")] == [
        400,
        400,
    ]
    assert len(admin(sidecar, "DELETE", f"/api/connections?user={ann}", boss).json["revoked"]) == 1
    assert [account_of(sidecar, each) for each in (acme, other)] == ["CONSENT_REQUIRED", "two"]

    def run(*arguments):
        flags = "--url", f"http://{sidecar.admin_address}"
        return command("connections", *arguments, *flags, cwd=sidecar.folder)

    assert run("list", "--user", ann).stdout.splitlines()[1].split()[:6] == [
        of_other["id"],
        "crm",
        "chat",
        "other",
        ann,
        "active",
    ]
    assert "here and at the server" in run("revoke", of_other["id"]).stdout
    assert account_of(sidecar, other) == "CONSENT_REQUIRED"
    by = [each["by"] for each in sidecar.records(ann) if each.get("step") == "revoked"]
    assert by == ["boss", "admin.token"]


def test_no_token_is_written_anywhere(sidecar, provider, ann):
    connect(sidecar, named(ann), ann, "notes.sidegate_connect")
    code_on(User(ann).consent(link := link_for(sidecar, named(ann))).text)
    unused = link_for(sidecar, named(ann))
    files = [path.read_bytes() for path in (sidecar.folder / ".sidegate").rglob("*") if path.is_file()]
    written = b"".join([sidecar.everything_written().encode(), *files])
    secrets = [*provider.issued(), CLIENT_SECRET, *(each.rpartition("/")[2] for each in (link, unused))]
    assert [each for each in secrets if each.encode() in written] == []


# Other servers


@pytest.fixture(scope="module")
def strict_server(shared_provider):
    """Returns a server that speaks only 2025's revision, asks for READ, and needs WRITE to add a note."""

    def in_front(app):
        async def checked(scope, receive, send):
            if scope["type"] != "http":
                return await app(scope, receive, send)
            request = Request(scope, receive)
            body, token = await request.body(), request.headers.get("Authorization", "")[7:]
            challenge = {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{WRITE}"'}
            if not token and request.url.path == "/mcp":
                return await Response("", 401, {"WWW-Authenticate": f'Bearer scope="{READ}"'})(
                    scope, receive, send
                )
            if request.headers.get("MCP-Protocol-Version", "").startswith("2026"):
                return await Response("Unsupported protocol version", 400)(scope, receive, send)
            if b"add_note" in body and WRITE not in unverified_claims(token)["scope"]:
                return await Response("", 403, challenge)(scope, receive, send)
            unread = [{"type": "http.request", "body": body}]

            async def again():
                return unread.pop() if unread else await receive()

            return await app(scope, again, send)

        return checked

    def extend(server):
        plain = server.streamable_http_app
        server.streamable_http_app = lambda: in_front(plain())

    with protected_mcp_server(shared_provider, extend=extend) as running:
        yield running


def test_a_2026_client_reaches_a_2025_server_and_grants_more_when_it_asks(
    sidecar, provider, strict_server, ann
):
    asked = []

    async def accept(_, params):
        asked.append(await asyncio.to_thread(User(ann).consent, params.url))
        return types.ElicitResult(action="accept")

    async def main():
        async with client_of(
            sidecar, "strict", "auto", verified(provider, ann), elicitation_callback=accept
        ) as client:
            assert data_of(await client.call_tool("whoami"))["scopes"] == [READ]
            assert await names_of(client) == ["add_note", "whoami"]
            assert sorted(data_of(await client.call_tool("add_note", {"text": "Hi"}))["scopes"]) == [
                READ,
                WRITE,
            ]

    asyncio.run(main())
    assert len(asked) == 2
    assert [tool for user, tool in strict_server.calls if user == ann] == ["whoami", "add_note"]


def test_an_approved_call_that_lacks_a_scope_ends_and_the_next_gets_the_link(sidecar, ann):
    connect(sidecar, named(ann), ann, "strict.whoami")
    call = "/tools/strict.add_note_for_all", {"text": "Hi"}, named(ann)
    approval = sidecar.post(*call).json["data"]["approval_id"]
    admin(sidecar, "POST", f"/api/approvals/{approval}/approve")
    eventually(lambda: [each for each in sidecar.records(approval) if "INSUFFICIENT_SCOPE" in str(each)])
    refusal = sidecar.post(*call)
    assert (refusal.code, refusal.reasons) == ("CONSENT_REQUIRED", ["INSUFFICIENT_SCOPE"])
    code = code_on(User(ann).consent(refusal.error["connect_url"]).text)
    assert (
        WRITE in sidecar.post("/connections/strict/confirm", {"code": code}, named(ann)).json["data"]["scope"]
    )


def test_a_run_pauses_with_the_link_and_goes_on(sidecar, protected_api, ann):
    run = sidecar.post("/agent/v1/run", {"message": "Who am I?"}, named(ann, "desk")).json
    assert (run["status"], run["reason"]["code"]) == ("paused", "CONSENT_REQUIRED")
    code = code_on(User(ann).consent(link_in(run["reason"]["message"])).text)
    sidecar.post("/connections/crm/confirm", {"code": code}, named(ann, "desk"))
    resumed = sidecar.post(f"/agent/v1/runs/{run['turn_id']}/resume", {}, named(ann, "desk")).json
    assert (resumed["status"], protected_api.calls) == ("completed", [(ann, "GET /api/me")])


# Other deployments


def test_a_developer_alone_on_loopback_needs_no_code(start, provider, protected_mcp):
    config = {
        "default_agent": "helper",
        "users": {"me": {}},
        "upstreams": {"notes": {"kind": "mcp", "url": protected_mcp.url, "auth": {"type": "oauth_user"}}},
        "agents": {"helper": {"trust_user": True, "tools": ["notes.*"]}},
    }
    alone, me, guest = start(config), {"X-Sidegate-User": "me"}, {"X-Sidegate-User": "guest"}
    assert "notes is connected" in User("me").consent(link_for(alone, me, "notes.whoami")).text
    assert account_of(alone, me, "notes.whoami") == "me"
    code_on(User("me").consent(link_for(alone, guest, "notes.whoami")).text)
    assert account_of(alone, guest, "notes.whoami") == "CONSENT_REQUIRED"
    # The token is not sent to the server that takes the upstream's name.
    alone.reload(merged(config, {"upstreams": {"notes": {"url": f"{protected_mcp.url}/other"}}}))
    assert account_of(alone, me, "notes.whoami") == "CONSENT_REQUIRED"
    assert alone.get("/connections", me).json["data"][0]["state"] == "outdated"
    # That server publishes nothing. The log says what to set, and the link is not used up.
    link = link_for(alone, me, "notes.whoami")
    assert [User("me").consent(link).status_code for _ in range(2)] == [502, 502]
    assert "Set `auth.authorization_url`" in alone.log


@pytest.fixture
def redis():
    with Redis() as running:
        yield running


def test_a_fleet_shares_links_one_registration_refreshes_and_revocations(
    start, redis, provider, protected_mcp, protected_api
):
    state = {"redis": redis.url, "namespace": namespace(), "key": "Zq4vN8wT1xR6bK3mJ9sL2dF7hG5cP0aY"}
    config = configuration(provider, protected_mcp, protected_api) | {"state": state}
    one = start(config | {"public_url": "http://localhost:1"})
    two = start(None)

    def at(sidecar, url):
        return url.replace("http://localhost:1", sidecar.url)

    for name in ("ann", "bob"):
        user, link = User(name), link_for(one, named(name), "notes.whoami")
        with user.http:
            callback = user.follow(user.press_continue(at(two, link)), until="/oauth/callback")
            code = code_on(user.http.get(at(one, callback)).text)
        assert two.post("/tools/notes.sidegate_connect", {"code": code}, named(name)).status == 200
    assert len(provider.requests("registration")) == 1

    def twenty_calls():
        calls = [(sidecar, name) for sidecar in (one, two) for name in ("ann", "bob")] * 5
        with ThreadPoolExecutor(20) as threads:
            got = threads.map(lambda each: account_of(each[0], named(each[1]), "notes.whoami"), calls)
            assert list(got) == [name for _, name in calls]

    twenty_calls()
    provider.configure(delay=0.1)
    for refreshes in (2, 4):  # A second use of a refresh token would end its grant.
        protected_mcp.reject_tokens_so_far()
        twenty_calls()
        assert provider.grants() == {"authorization_code": 2, "refresh_token": refreshes}
    assert len(admin(one, "DELETE", "/api/connections?user=ann").json["revoked"]) == 1
    assert [account_of(two, named(each), "notes.whoami") for each in ("ann", "bob")] == [
        "CONSENT_REQUIRED",
        "bob",
    ]
