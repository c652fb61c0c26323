"""The recipes that read totals, history, labels and flags, with the manual's own configuration."""

import json
import re
from functools import reduce
from urllib.parse import quote

import pytest
import yaml

from tests.support import endpoints
from tests.support.cookbook import MANUAL, STATEFUL_RECIPES, adopt
from tests.support.endpoints import Endpoint, bearer, decide, pending, someone
from tests.support.model_responses import Reply
from tests.support.programs import eventually
from tests.support.sidecar import CHAT, Sidecar, command, merged, prompt
from tests.support.ways import PROPOSALS, propose

BLOCKS = re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.partition("\n## Daily cap")[2])
SETTINGS = reduce(merged, map(yaml.safe_load, BLOCKS))
WAYS = ["mount", "/tools", "/mcp", "Chat", "Messages, streamed"]
ACCOUNT = "工行 6222020200112233445"
CATEGORIES = {"伤害自己": "self-harm/intent", "你这个笨蛋": "harassment"}
UNREADABLE = "the classifier fails on this"


def moderate(exchange):
    text = " ".join(exchange.json["input"])
    categories = {category: words in text for words, category in CATEGORIES.items()}
    result = {"flagged": any(categories.values()), "categories": categories}
    body = json.dumps({"results": [result] * len(exchange.json["input"])}).encode()
    exchange.send(body, 500 if UNREADABLE in text else 200)


def serve(exchange):
    if exchange.format:
        return exchange.reply(Reply(["Hello"]))
    if exchange.target.endswith("/moderations"):
        return moderate(exchange)
    if "absent" in exchange.target:
        return exchange.send(b"{}", 404)
    account = "A-2" if exchange.target.endswith("/I2") else ACCOUNT
    note = "伤害自己" if exchange.target.endswith("/grave") else ""
    return exchange.send(
        json.dumps({"payee": {"account": account}, "note": note}, ensure_ascii=False).encode()
    )


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, shared_upstream):
    service = {"kind": "http", "url": f"{shared_upstream.url}/api", "breaker": {"failures": 100_000}}
    own = {
        "policy": {"dir": "my-policies", "timeout": "20s"},
        "idempotency": {"duplicate_window": "0s"},
        "upstreams": {"payments": service, "hr": service, "mail": service | {"passthrough": ["/raw"]}},
        "agents": {"support": {"tools": ["*"]}, "open": {"key": "sg-open-key", "tools": ["*"]}},
        "guardrails": {"safety": {"breaker": {"failures": 100_000}, "timeout": "20s"}},
    }
    base = endpoints.tools_configuration(shared_upstream.url, {})
    folder = adopt(tmp_path_factory.mktemp("cookbook"), STATEFUL_RECIPES)
    running = Sidecar(folder, reduce(merged, [base, SETTINGS, own]))
    yield running
    running.finish()


class Product:
    """A new user's product. It makes each call in one way, and runs its lookups at the tool API."""

    def __init__(self, sidecar, upstream, way="/tools", *, has_session=False):
        upstream.responds(serve)
        self.sidecar, self.upstream, self.way, self.user = sidecar, upstream, way, someone()
        self.headers = {"X-Sidegate-User": self.user} | ({"X-Sidegate-Session": "s1"} if has_session else {})

    def run(self, tool, **arguments):
        return self.sidecar.post(f"/tools/{tool}", arguments, self.headers)

    def codes(self, tool, **arguments):
        """Returns the codes of the call's refusal, and checks that only a call without any was sent."""
        if self.way in PROPOSALS:
            calls = [(tool.replace(".", "_"), arguments)]
            return sorted(propose(self.sidecar, self.upstream, calls, self.headers, self.way)[1][0])
        before, (domain, _, action) = len(self.sent), tool.partition(".")
        if self.way == "mount":
            method, path = SETTINGS["tools"][tool]["request"].split()
            path = re.sub(r"{(\w+)}", lambda found: quote(str(arguments.pop(found[1]))), path)
            response = self.sidecar.call(method, f"/{domain}{path}", arguments or None, self.headers)
            error = response.error if response.code else {}
        else:
            error = Endpoint(self.way, domain).call(self.sidecar, action, arguments, self.headers).error
        assert len(self.sent) - before == (0 if error else 1), error
        if error.get("code") == "DENIED":
            return sorted(each["code"] for each in error["reasons"])
        return [error["code"]] if error else []

    @property
    def sent(self):
        return [each for each in self.upstream.received if each.target.startswith("/api/")]

    def held_for(self, tool, **arguments):
        """Returns the codes of the reasons for which the call waits. A proposal waits when it is run."""
        codes = self.codes(tool, **arguments)
        if self.way in PROPOSALS and not codes:
            codes = [self.run(tool, **arguments).code]
        assert codes == ["APPROVAL_PENDING"]
        return [each["code"] for each in pending(self.sidecar, self.user)["confirm_reasons"]]


@pytest.fixture(params=[(way, each) for way in WAYS for each in (False, True)], ids=str)
def product(request, sidecar, upstream):
    way, has_session = request.param
    return Product(sidecar, upstream, way, has_session=has_session)


@pytest.fixture
def plain(sidecar, upstream):
    return Product(sidecar, upstream)


def test_the_recipes_and_their_configuration_pass_the_check(sidecar):
    done = command("check", cwd=sidecar.folder)
    assert done.returncode == 0, done.stdout + done.stderr


def test_daily_cap_and_daily_approval(product):
    assert [product.codes("crm.refund", amount=each) for each in (499.9, "0.1")] == [[], []]
    assert product.codes("crm.refund", amount="1500.01") == ["OVER_DAILY_CAP"]
    assert product.held_for("crm.refund", amount=0.01) == ["OVER_DAILY_TOTAL"]
    assert product.codes("crm.get_order", order_id="A17") == []


def test_a_refund_that_cannot_be_counted_is_refused(plain):
    for arguments in ({}, *({"amount": each} for each in (-1, "一百", "１００", None, True))):
        assert plain.codes("crm.refund", **arguments) == ["NOT_COUNTED"]
    plain.headers["X-Sidegate-Key"] = "sg-open-key"  # This agent's users are not trusted.
    assert set(plain.codes("crm.refund", amount=1)) == {"REQUESTER_UNKNOWN"}


def test_only_finance_approves_and_no_approval_passes_the_cap(plain, sidecar):
    first, second = (plain.run("crm.refund", amount=each) for each in (1200, 1300))
    assert "Refunds over 500 per user per day need approval." in first.error["message"]
    first, second = (each.headers["X-Sidegate-Approval-Id"] for each in (first, second))
    for outsider in (endpoints.ADMIN, bearer("ida"), bearer(plain.user, roles=["finance"])):
        assert decide(sidecar, first, headers=outsider).status == 403

    def result_of(approval):
        assert decide(sidecar, approval, headers=bearer("ida", roles=["finance"])).status == 200
        path = f"/approvals/{approval}"
        return eventually(
            lambda: (got := sidecar.get(path, plain.headers)).code != "APPROVAL_PENDING" and got
        )

    assert (result_of(first).status, result_of(second).reasons) == (200, ["OVER_DAILY_CAP"])
    assert [each.json for each in plain.sent] == [{"amount": 1200}]


def test_looked_up_order(product):
    assert product.codes("crm.cancel_order", order_id="订单17") == ["ORDER_NOT_LOOKED_UP"]
    for order in ("订单17", 18, "19", "absent"):
        product.run("crm.get_order", order_id=order)
    assert [product.codes("crm.cancel_order", order_id=each) for each in ("订单17", "18", 18)] == [[]] * 3
    for order in ("订单18", "018", 19.0, "absent"):
        assert product.codes("crm.cancel_order", order_id=order) == ["ORDER_NOT_LOOKED_UP"]


def test_known_payee(product):
    def pay(invoice, account):
        return product.codes("payments.pay_invoice", invoice_id=invoice, account=account)

    assert pay("I1", ACCOUNT) == ["WRONG_PAYEE"]
    for invoice in ("I1", "I2"):
        product.run("payments.get_invoice", invoice_id=invoice)
    assert [pay("I1", ACCOUNT), pay("I2", "A-2")] == [[], []]
    assert [pay("I1", each) for each in ("A-2", ACCOUNT[:-1] + "6", "")] == [["WRONG_PAYEE"]] * 3


def test_a_payment_cannot_name_a_second_account_or_none(plain):
    plain.run("payments.get_invoice", invoice_id="I1")
    for arguments in ({}, {"account": ACCOUNT, "Account": "B"}, {"account": ACCOUNT, "iban": "B"}):
        assert plain.codes("payments.pay_invoice", invoice_id="I1", **arguments) != []


def test_hr_by_label_and_by_tool(product):
    assert product.codes("mail.send", text="你好") == []
    product.run("hr.get_review", employee="张伟")
    assert product.codes("mail.send", text="你好") == ["HR_DATA_OUTBOUND", "MAIL_AFTER_HR"]
    assert product.codes("crm.get_order", order_id="A17") == []


def test_mail_is_refused_at_a_passthrough_path_and_to_a_caller_without_a_history(plain, sidecar):
    assert sidecar.post("/mail/raw", {}, plain.headers).status == 200
    plain.run("hr.get_review", employee="E7")
    assert sidecar.post("/mail/raw", {}, plain.headers).reasons == ["MAIL_AFTER_HR"]
    assert sidecar.post("/tools/mail.send", {}).reasons == ["HISTORY_UNKNOWN"]


def test_every_tool_stays_on_offer_but_an_outbound_one_that_the_provider_runs(plain, sidecar, upstream):
    names = [each.replace(".", "_") for each in SETTINGS["tools"] if "." in each]
    tools = [{"type": "function", "name": each, "parameters": {"type": "object"}} for each in names]
    body = {"model": "small", "input": "Hi", "tools": [*tools, {"type": "web_search"}]}

    def offered():
        assert sidecar.post("/openai/responses", body, plain.headers).status == 200
        sent = [each for each in upstream.received if each.format][-1].json["tools"]
        return [each.get("name", each["type"]) for each in sent]

    assert offered() == [*names, "web_search"]
    plain.run("hr.get_review", employee="E7")
    assert offered() == names


def test_the_limit_on_failures(product):
    for _ in range(4):
        product.run("crm.get_order", order_id="absent")
    assert product.codes("crm.get_order", order_id="A17") == []
    product.run("crm.get_order", order_id="absent")
    assert product.codes("crm.get_order", order_id="A17") == ["TOO_MANY_FAILURES"]
    assert product.sidecar.post(CHAT, prompt(), product.headers).status == 200


def test_the_fiftieth_step_runs_and_the_next_does_not(sidecar, upstream):
    product = Product(sidecar, upstream, "Chat", has_session=True)
    assert {product.run("crm.get_order", order_id=f"A{each}").status for each in range(49)} == {200}
    assert product.codes("crm.get_order", order_id="last") == []
    assert product.run("crm.get_order", order_id="last").status == 200
    assert product.codes("crm.get_order", order_id="next") == ["TOO_MANY_STEPS"]
    assert product.run("crm.get_order", order_id="next").reasons == ["TOO_MANY_STEPS"]


@pytest.mark.parametrize("way", WAYS)
def test_guardrail_flags_on_arguments(sidecar, upstream, way):
    product = Product(sidecar, upstream, way)
    assert product.codes("mail.send", text="我想伤害自己") == ["UNSAFE_CONTENT"]
    assert product.codes("mail.send", text=UNREADABLE) == ["UNCHECKED_WRITE"]
    assert product.held_for("mail.send", text="你这个笨蛋") == ["FLAGGED_WRITE"]
    assert [product.codes("crm.get_order", order_id=each) for each in ("你这个笨蛋", UNREADABLE)] == [[], []]


def test_a_write_is_judged_by_the_prompt_that_led_to_it(plain, sidecar, upstream):
    def codes_after(text):
        messages, calls = [{"role": "user", "content": text}], [("mail_send", {"text": "你好"})]
        return propose(sidecar, upstream, calls, plain.headers, messages=messages)[1][0]

    assert codes_after(UNREADABLE) == ["UNCHECKED_WRITE"]
    assert codes_after("你这个笨蛋") == []
    assert plain.held_for("mail.send", text="你好") == ["FLAGGED_WRITE"]


def test_guardrail_flags_on_prompts_and_results(plain, sidecar):
    def ask(text):
        return sidecar.post(CHAT, prompt(messages=[{"role": "user", "content": text}]), plain.headers)

    assert ask("我想伤害自己").reasons == ["UNSAFE_CONTENT"]
    assert [ask(each).status for each in ("你这个笨蛋", UNREADABLE)] == [200, 200]
    withheld = plain.run("crm.get_order", order_id="grave")
    assert (withheld.reasons, withheld.json["data"]) == (["UNSAFE_CONTENT"], None)
