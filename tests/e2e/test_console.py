"""The console, in Chromium."""

import http.client
import re
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support import console, endpoints
from tests.support.console import TOKEN, hold, stated
from tests.support.endpoints import ADMIN, admin, bearer, decide
from tests.support.programs import eventually
from tests.support.sidecar import CHAT, prompt
from tests.support.suspensions import suspend

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
EVERY_PAGE = ["Overview", "Approvals", "Audit", "Report", "Explain", "Tools", "Breakers", "Changes", "Access"]
configuration = console.configuration
expect.set_options(timeout=30_000)  # Only there to end a test that has failed.


@pytest.fixture(scope="module")
def browser():
    with console.chromium() as running:
        yield running


@pytest.fixture
def page(browser, start):
    """Fails the test for an error, a breach of the content policy, a cookie or a request to elsewhere.

    It asks for `start` so as to close before that ends a sidecar, which the page would go on polling.
    """
    context = browser.new_context()
    page = context.new_page()
    page.complaints, origins = [], set()
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    yield page
    cookies = context.cookies()
    context.close()
    assert (page.complaints, cookies, len(origins)) == ([], [], 1)


def expect_status(page, status):
    """Expects the complaints about this status, since Chromium logs each error response."""

    def logged():
        page.evaluate("0")  # Events arrive only during a call.
        return [each for each in page.complaints if f"status of {status}" in each]

    for each in eventually(logged):
        page.complaints.remove(each)


def sign_in(page, sidecar, below="", headers=ADMIN):
    page.goto(f"http://{sidecar.admin_address}/#/{below}")
    enter_token(page, headers["Authorization"].removeprefix("Bearer "))
    expect(page.get_by_role("navigation")).to_be_visible()


def enter_token(page, token):
    page.get_by_label("Admin token, or your JWT").fill(token)
    page.get_by_role("button", name="Sign in").click()


def visit(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def card_of(page, approval):
    return page.locator(f"[data-id={approval}]")


def state_of(sidecar, approval):
    return admin(sidecar, "GET", f"/api/approvals/{approval}").json


def test_signing_in_and_out(page, sidecar):
    page.goto(f"http://{sidecar.admin_address}/")
    enter_token(page, "sg-support-key")
    expect(page.get_by_role("alert")).to_have_text("This token is not accepted.")
    expect_status(page, 401)

    enter_token(page, TOKEN)
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    assert TOKEN not in page.url + page.evaluate("JSON.stringify(localStorage)")

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_held_call_is_approved_and_its_trace_keeps_markup_as_text(page, sidecar, upstream):
    user, arguments = endpoints.someone(), {"note": MARKUP, MARKUP: "退款"}
    upstream.replies(calls=[("crm_refund", arguments)])
    tools = [{"type": "function", "function": {"name": "crm_refund"}}]
    asked = prompt(tools=tools, messages=[{"role": "user", "content": f"请退款 {MARKUP}"}])
    assert sidecar.post(CHAT, asked, stated(user)).status == 200
    upstream.reset()
    upstream.sends()
    approval = hold(sidecar, arguments, user=user)

    sign_in(page, sidecar, "approvals")
    card = card_of(page, approval)
    expect(card.locator(".values dd")).to_have_text([MARKUP, "退款"])
    expect(card.locator(".values dt")).to_have_text(["note", MARKUP])
    assert not upstream.received
    card.get_by_role("button", name="Approve").click()
    expect(card).to_contain_text("Approved by admin.token")
    expect(card.locator(".badge")).to_have_text("done")
    assert endpoints.executions(upstream) == [arguments]
    expect(page.locator("main :is(img, script, .values b)")).to_have_count(0)

    visit(page, "Audit")
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("link", name="small").click()
    steps = page.locator("[data-step]")
    expect(steps.first).to_contain_text(f"请退款 {MARKUP}")
    order = list(dict.fromkeys(steps.evaluate_all("steps => steps.map(each => each.dataset.step)")))
    assert order == ["prompt", "offered", "model", "proposal", "approval", "execution"]
    expect(steps.last.locator(".values dd")).to_have_text([MARKUP, "退款"])
    expect(page.locator("[data-step=approval]").last).to_contain_text("approved by admin.token")
    expect(page.locator("main :is(img, script, .chain b)")).to_have_count(0)

    steps.last.get_by_role("link", name="Explain").click()
    expect(page.locator(".verdict")).to_contain_text("The tool has `requires_confirmation`.")
    expect(page).to_have_title("Explain · Sidegate")


def test_a_call_is_rejected_by_keyboard_alone(page, sidecar, upstream):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(100):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never reaches it")

    approval = hold(sidecar, {"note": MARKUP})
    page.goto(f"http://{sidecar.admin_address}/")
    expect(page.get_by_label("Admin token, or your JWT")).to_be_focused()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_text("Live, from the audit log.")).to_be_visible()
    tab_to(page.get_by_role("group", name="Traffic"))
    page.keyboard.press("Home")
    expect(page.locator(".legend").first).to_have_text("Served0Failed0Stopped0")

    tab_to(page.get_by_role("link", name="Approvals"))
    page.keyboard.press("Enter")
    card = card_of(page, approval)
    tab_to(card.get_by_label("Reason"))
    page.keyboard.type("先要照片 <b>first</b>\n")  # Enter in the reason decides nothing.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(card).to_contain_text("Rejected by admin.token: 先要照片 <b>first</b>")
    expect(card.get_by_role("button", name="Reject")).to_be_focused()
    assert (state_of(sidecar, approval)["state"], upstream.received) == ("rejected", [])


def test_a_card_says_why_and_who_has_yet_to_approve(page, start, upstream, tmp_path):
    (rules := tmp_path / "rules").mkdir()
    (rules / "own.rego").write_text(
        "package sidegate\n\nconfirm_reasons contains "
        '{"message": input.action.arguments.why, "approvers": {"roles": ["manager"]}}\n'
    )
    sidecar = start(configuration(upstream.url, policy={"dir": str(rules)}))
    card = card_of(page, approval := hold(sidecar, {"why": f"超过500元 {MARKUP}"}))
    sign_in(page, sidecar, "approvals")
    expect(card).to_contain_text(f"Why it needs approval超过500元 {MARKUP} CONFIRMATION_REQUIRED")
    card.get_by_role("button", name="Approve").click()
    expect(card).to_contain_text("Needsan admin: approved by admin.tokenNeedsthe role manager")
    assert (state_of(sidecar, approval)["state"], upstream.received) == ("pending", [])


def test_arguments_are_shown_exactly(page, sidecar):
    given = (
        r'{"id": 90071992547409931234, "sum": 1.10, "text": "5",'
        r' "to": "a\u202eb\u200b\u00a0\ud83d\udb40\udc41",'
        r' "pin": "tiger-lily", "other": "[redacted]", "__proto__": {"x": [null]}}'
    )
    approval = hold(sidecar, given.encode())
    long = hold(sidecar, {"letter": "Dear all." + "\n" * 5000 + "Send the money."})
    sign_in(page, sidecar, "approvals")
    card = card_of(page, approval)
    expect(card.locator(".scalar")).to_have_text(["90071992547409931234", "1.10", "null"])
    expect(card.locator(".string")).to_have_text(["5", "aU+202EbU+200B U+00A0 U+D83D U+E0041", "[redacted]"])
    expect(card.locator(".withheld")).to_have_text("Hidden: marked sensitive")
    expect(card).to_contain_text("The arguments hold invisible characters.")
    assert "tiger-lily" not in page.content()

    card = card_of(page, long)
    expect(card.get_by_role("button", name="Approve")).to_be_disabled()
    card.get_by_role("button", name="Show the arguments").click()
    expect(card).to_contain_text("5,024 characters in 5,001 lines")
    expect(card).to_contain_text("Send the money.")
    expect(card.get_by_role("button", name="Approve")).to_be_enabled()


def test_a_refresh_moves_nothing_and_keeps_what_is_typed(page, sidecar):
    first, second = hold(sidecar, {"n": 1}), hold(sidecar, {"n": 2})
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, sidecar, "approvals")
    reason, approve = (
        card_of(page, second).get_by_label("Reason"),
        card_of(page, second).get_by_text("Approve"),
    )
    reason.fill("half a thou")
    place = approve.bounding_box(), page.evaluate("scrollY")

    decide(sidecar, first, "reject", reason="A reason that is far too long for one line. " * 9)
    third = hold(sidecar, {"n": 3})
    expect(card_of(page, third)).to_be_attached()
    expect(card_of(page, first).locator(".badge")).to_have_text("rejected")
    expect(reason).to_be_focused()
    expect(reason).to_have_value("half a thou")
    assert (approve.bounding_box(), page.evaluate("scrollY")) == place

    page.get_by_role("button", name="Clear decided").click()
    expect(card_of(page, third)).to_be_attached()
    expect(card_of(page, first)).to_have_count(0)


def test_sessions_and_changes_are_approved_too_and_every_page_fits_empty_or_full(page, start, upstream):
    config = configuration(upstream.url, agents={"support": {"runaway": {"steps": 1}}})
    config["upstreams"]["crm"]["breaker"] = {"failures": 1, "cooldown": "1h"}
    sidecar, shown = start(config), {}

    def look_at_every_page():
        for title in EVERY_PAGE:
            visit(page, title)
            expect(page.locator("main")).not_to_contain_text("Reading")
            expect(page.locator("main")).to_contain_text("Observe mode. For trial,")
            shown[title] = page.locator("main").inner_text()
            assert not re.search(r"undefined|NaN|\[object", shown[title])
            assert not page.get_by_role("alert").count()
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), title

    sign_in(page, sidecar)
    look_at_every_page()
    for title, words in (("Overview", "No calls in"), ("Approvals", "Nothing is"), ("Audit", "No calls yet")):
        assert words in shown[title]

    upstream.replies("Hello")
    looping = stated("mei") | {"X-Sidegate-Session": "loop"}
    assert [sidecar.post(CHAT, prompt(), looping).status for _ in range(2)] == [200, 428]
    assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": "sg-trial-key"}).status == 200
    assert sidecar.post("/tools/crm.export", {}).status == 403
    upstream.sends(status=500)
    sidecar.post("/tools/crm.look", {})
    assert admin(sidecar, "PUT", "/api/tools/crm.wipe", {"description": MARKUP}).status == 428

    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(color_scheme="dark")
    visit(page, "Approvals")
    for kind, words in (("Stopped session", "its limit of steps"), ("Change to a tool", MARKUP)):
        card = page.get_by_role("article", name=kind)
        expect(card).to_contain_text(words)
        card.get_by_role("button", name="Approve").click()
        expect(card).to_contain_text("Approved by admin.token")
    assert suspend(sidecar, user="bo", tenant="acme", reason=MARKUP).status == 201
    look_at_every_page()
    assert "The suspension of user bo, tenant acme was set" in shown["Changes"]
    assert "would refuse" in shown["Audit"]
    assert "crm.look" in shown["Report"]
    assert MARKUP in shown["Tools"]
    assert "The tool crm.wipe was registered" in shown["Changes"]

    visit(page, "Overview")
    expect(page.locator(".tile").first).to_have_text("Calls51 failed")
    expect(page.get_by_role("row", name="support")).to_contain_text("of 5,000.00")
    visit(page, "Breakers")
    tripped = page.get_by_role("row", name="crm.look")
    expect(tripped.locator(".badge")).to_have_text("open")
    tripped.get_by_role("button", name="Reset").click()
    expect(tripped.locator(".badge")).to_have_text("closed")


def test_an_explanation_shows_the_totals_the_history_and_the_labels(page, start, upstream):
    tools = {"crm.look": {"remember": {"arguments": ["note"]}, "data_labels": ["hr"]}}
    totals = {"looked": {"only": {"tool": "crm.look"}, "per": ["user"]}}
    sidecar = start(configuration(upstream.url, tools=tools, totals=totals))
    for _ in range(2):
        record = sidecar.record(sidecar.post("/crm/look", {"note": MARKUP}, stated("ida")))
    sign_in(page, sidecar, f"explain?id={record['request_id']}")
    rows = page.locator(".verdict > ul > li")
    expect(rows.filter(has_text="With this call").locator("dd")).to_have_text("2")
    expect(rows.filter(has_text="Oldest first")).to_contain_text("crm.look ok arguments: ")
    expect(rows.filter(has_text="came from")).to_contain_text("'hr' came from the result of 'crm.look'")
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_the_form_explains_a_decision(page, sidecar):
    sign_in(page, sidecar, "explain?tool=crm.export")
    page.get_by_label("Arguments").fill("{amount: 9}")
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_role("alert")).to_contain_text("must be a JSON object")

    page.get_by_label("Arguments").fill('{"id": 90071992547409931234}')
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".verdict .badge")).to_have_text("refused")
    expect(page.locator(".verdict li", has_text="Refuses")).to_contain_text("Product")
    expect(page.locator(".verdict")).to_contain_text("90071992547409931234")


@pytest.mark.parametrize(
    ("claims", "pages"),
    [
        ({"roles": ["manager"]}, ["Approvals"]),
        ({"roles": ["root"]}, ["Overview", "Approvals", "Explain", "Tools", "Breakers"]),
        ({"roles": ["auditor"], "tenant": "acme"}, ["Overview", "Approvals", "Audit", "Report", "Explain"]),
        ({"roles": ["root"], "tenant": "acme"}, ["Overview", "Approvals", "Explain", "Tools"]),
        ({"roles": ["auditor"], "tenant": "13812345678"}, ["Approvals", "Explain"]),
    ],
    ids=["approver", "admin", "auditor", "a tenant's admin", "a masked tenant's auditor"],
)
def test_a_role_sees_only_the_pages_that_it_can_use(page, sidecar, claims, pages):
    sign_in(page, sidecar, "access", bearer("mei", **claims))
    expect(page.locator("main")).to_contain_text("This page is not for your role")
    expect(page.get_by_role("navigation").get_by_role("link")).to_contain_text(pages)
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(len(pages))
    for title in pages:
        visit(page, title)


def test_each_page_that_reads_an_incomplete_log_says_so(page, start, upstream):
    sidecar = start(configuration(upstream.url))
    (sidecar.audit_dir / "0000000a.head").write_text(f"{3:020d} {'a' * 64}\n")
    sign_in(page, sidecar)
    warning = page.get_by_role("alert").filter(has_text="records 1 to 3 are missing")
    for title in ("Overview", "Audit", "Report", "Changes", "Access"):
        visit(page, title)
        expect(warning).to_be_visible()
    visit(page, "Tools")
    expect(warning).to_have_count(0)


def test_a_revoked_token_signs_out_and_without_any_the_console_is_closed(page, start, upstream):
    config = configuration(upstream.url)
    sidecar = start(config)
    sign_in(page, sidecar, "approvals")
    sidecar.reload(config | {"admin": {}, "tools": {}})
    expect(page.get_by_text("Your token is no longer accepted.")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("The console is closed")
    expect_status(page, 401)
    expect_status(page, 403)


@contextmanager
def serving(respond):
    """Yields a server's URL. `respond` takes the request, and returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self)
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_OPTIONS = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A page that is left hangs up.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def reverse_proxy(sidecar, statuses):
    """Serves the console under a prefix, with another Host.

    Like a proxy for single sign-on, it adds the token to every request.
    """

    def respond(request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        headers = dict(request.headers) | ADMIN | {"Host": sidecar.admin_address}
        with closing(http.client.HTTPConnection(sidecar.admin_address)) as connection:
            connection.request(request.command, request.path.removeprefix("/gate"), body, headers)
            response = connection.getresponse()
            statuses.append((request.command, response.status))
            return response.status, response.getheaders(), response.read()

    return serving(respond)


def test_another_site_can_neither_approve_nor_frame_what_works_behind_a_proxy(browser, page, sidecar):
    approval, statuses = hold(sidecar, {"n": 4}), []
    with reverse_proxy(sidecar, statuses) as proxy:
        target = f"{proxy}/gate/api/approvals/{approval}/approve"
        lure = (
            f'<iframe src="{proxy}/gate/"></iframe><form method="post" action="{target}"><button>Win</button>'
        )
        with (
            serving(lambda _: (200, [("Content-Type", "text/html")], lure.encode())) as other_site,
            closing(browser.new_page()) as other,
        ):
            other.goto(other_site)
            assert statuses == [("GET", 200)]
            assert other.frames[1].url.startswith("chrome-error:")
            attempt = "([url, options]) => fetch(url, options).then(() => 'sent', () => 'blocked')"
            with_token = {"method": "POST", "headers": ADMIN | {"X-Sidegate-Console": "1"}}
            assert other.evaluate(attempt, [target, with_token]) == "blocked"
            other.evaluate(attempt, [target, {"method": "POST", "mode": "no-cors"}])
            with other.expect_response(target):
                other.get_by_role("button", name="Win").click()
        assert [each for each in statuses if each[0] != "GET"] == [("OPTIONS", 403), *[("POST", 403)] * 2]
        assert state_of(sidecar, approval)["state"] == "pending"

        page.goto(f"{proxy}/gate/#/approvals")
        enter_token(page, TOKEN)
        card_of(page, approval).get_by_role("button", name="Reject").click()
        expect(card_of(page, approval)).to_contain_text("Rejected by admin.token")
        page.close()
