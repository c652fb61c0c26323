"""Rules that are wrong, doubtful and right under one configuration.

A line that ends in `# <` is the one that must be reported. Without such a mark, it is the last line.
"""

CONFIGURATION = """
upstreams:
  openai: {kind: openai, url: "http://127.0.0.1:1/v1", api_key: made-up}
  crm: {kind: http, url: "http://127.0.0.1:1", passthrough: ["/health"]}
  files: {kind: mcp, url: "http://127.0.0.1:1/mcp"}
agents:
  support: {key: sg-support-key, models: [gpt-4o], tools: ["crm.*", "files.*", "hr.read", "mail.*", "send_*"]}
schemas:
  Address: {type: object, properties: {city: {type: string}, 邮编: {type: string}}}
tools:
  crm.refund:
    upstream: crm
    request: POST /orders/{id}/refund
    aliases: [give_back]
    remember: {arguments: [amount]}
    parameters:
      type: object
      properties:
        amount: {type: number}
        currency: {enum: [EUR, CNY, dollar]}
        note: {type: [string, "null"]}
        urgent: {type: boolean}
        address: {$ref: "#/schemas/Address"}
        lines: {type: array, items: {type: object, properties: {price: {type: integer}, sku: {type: string}}}}
        extras: {type: object}
        reference: {anyOf: [{type: string}, {type: number}]}
  crm.pay:
    upstream: crm
    request: POST /payments
    parameters: {type: object, properties: {amount: {type: string}, account: {type: string}}}
  crm.lookup:
    upstream: crm
    request: GET /customers
    context: [verified-caller]
    parameters: {type: object, properties: {customer: {type: string}}}
    returns: {type: object, properties: {account: {type: string}, owner: {$ref: "#/schemas/Address"}}}
    remember: {arguments: [customer], result: [account, owner]}
  crm.cancel: {upstream: crm, request: "POST /orders/{order_id}/cancel"}
  crm.anything: {upstream: crm, request: POST /anything}
  hr.read: {upstream: crm, request: GET /staff, data_labels: [hr, 薪资]}
  mail.send:
    upstream: crm
    request: POST /mail
    outbound: true
    parameters: {type: object, properties: {to: {type: array, items: {type: string}}}}
  files.read_file: {upstream: files}
  send_mail: {parameters: {type: object, properties: {subject: {type: string}}}}
totals:
  refunded: {only: {tool: crm.refund}, sum: amount, per: [user], shown_to: {tool: crm.lookup}}
  mails: {only: {tool: mail.send, agent: support}}
  calls: {}
guardrails:
  moderation: {type: moderation, upstream: openai, refuse: false}
  custom: {type: webhook, url: "http://127.0.0.1:1", secret: whsec_bWFkZS11cC1tYWRlLXVwLW1hZGUtdXAtbWFkZS11}
"""
DATA = b'{"caps": {"good": 500, "text": "500"}, "risky": ["crm.refund"], "typo": ["crm.refnd"]}'


def rule(*expressions):
    return f'deny contains "No." if {{ {"; ".join(expressions)} }}'


def named(tool):
    return f'input.action.name == "{tool}"'


REFUND, PAY, MAIL = named("crm.refund"), named("crm.pay"), named("mail.send")
ARGS, TOTALS, CONTEXT = "input.action.arguments", "input.context.totals", "input.context"
CALL, LOOKUP = "some call in input.context.history", 'call.tool == "crm.lookup"'
AMOUNT, TOOL = "did you mean `amount`?", "did you mean `crm.refund`?"
LOOKUPS = f"lookups := [call | {CALL}; {LOOKUP}]\n"
DID = f'did(tool) if {{ {CALL}; call.tool == tool; call.outcome == "ok" }}\n'

WRONG = [
    # Arguments
    (rule(REFUND, f"{ARGS}.amout > 500"), f"`crm.refund` does not have the argument `amout`; {AMOUNT}"),
    (rule(named("crm.cancel"), f"{ARGS}.orderId"), "did you mean `order_id`?"),
    (rule(PAY, f"some each in {ARGS}.account", 'each != "a"'), "account has no items"),
    (rule(f"{TOTALS}.refunded[input.user.id] > 500"), "already the total"),
    (rule(REFUND, f"not {ARGS}.total"), "the arguments here are: address, amount"),
    (rule(REFUND, f"{ARGS}.account"), "does not have the argument `account`"),
    (rule(f"{ARGS}.amuont > 500"), f"no declared tool has the argument `amuont`; {AMOUNT}"),
    (rule('startswith(input.action.name, "crm.")', f"{ARGS}.Amount"), AMOUNT),
    (rule('input.action.upstream == "crm"', f"{ARGS}.amont"), AMOUNT),
    (rule('glob.match("crm.*", [], input.action.name)', f"{ARGS}.amont"), AMOUNT),
    (rule(REFUND, f'{ARGS}.address["邮遍"]'), 'address["邮遍"]: `crm.refund` does not have'),
    (rule(REFUND, f"some line in {ARGS}.lines", "line.prize > 5"), "did you mean `price`?"),
    (rule(REFUND, f"every line in {ARGS}.lines {{ line.cost > 5 }}"), "argument `cost`"),
    (rule(REFUND, f"{ARGS}.lines.price > 5"), "write `[_]`"),
    (rule(named("send_mail"), f"{ARGS}.title"), "argument `title`"),
    (rule(REFUND, f"args := {ARGS}", "args.sum > 5"), "argument `sum`"),
    ("import input.action as a\n" + rule('a.name = "crm.refund"', "a.arguments.sum"), "argument `sum`"),
    (f"import {ARGS}\n" + rule(REFUND, "arguments.sum"), "argument `sum`"),
    (rule(REFUND, f'object.get({ARGS}, "sum", 0) > 5'), "argument `sum`"),
    (rule('object.get(input.action, "name", "") == "crm.refund"', f"{ARGS}.sum"), "argument `sum`"),
    (rule(REFUND, 'object.get(input, ["action", "arguments", "sum"], 0) > 5'), "argument `sum`"),
    (rule(REFUND, 'object.get(object.get(input.action, "arguments", {}), "sum", 0) > 5'), "argument `sum`"),
    (f"default is_refund := false\nis_refund if {REFUND}\n" + rule("is_refund", f"{ARGS}.sum"), "`sum`"),
    (f"value := {ARGS}.sum # <\n" + rule(REFUND, "value > 5", "value < 9"), "argument `sum`"),
    (f"value := {ARGS}.amount\n{rule(REFUND, 'value > 5')}\n{rule(MAIL, 'value > 5')}", "`mail.send` does"),
    ("large(args) if args.sum > 5 # <\n" + rule(REFUND, f"large({ARGS})"), "argument `sum`"),
    (f"arg(name) := {ARGS}[name]\n" + rule(REFUND, 'arg("amount") > arg("sum")'), "argument `sum`"),
    (rule("input.action.name in data.risky", f"{ARGS}.sum"), "argument `sum`"),
    (rule('input.action.stage == "offer"', f"{ARGS}.amount"), "no arguments at the stage `offer`"),
    (rule('input.action.kind == "model"', f"{ARGS}.amount"), "only an action of the kind `tool`"),
    (rule(REFUND, f'{ARGS}.currency == "eur"'), "did you mean `EUR`?"),
    (rule(REFUND, f"place := {ARGS}.adress", "place.city"), "did you mean `address`?"),
    (rule(REFUND, f'not "sum" in object.keys({ARGS})'), "argument `sum`"),
    (f"is_refund := {REFUND}\n" + rule("is_refund", f"{ARGS}.sum"), "argument `sum`"),
    # Tools
    (rule(named("crm.*")), "use `startswith`"),
    (rule(named("crm.refnd"), f"{TOTALS}.refunded > 5"), f"unknown tool `crm.refnd`; {TOOL}"),
    (rule(named("crm.refunds")), TOOL),
    (rule(named("cmr.refund")), TOOL),
    (rule(named("refund")), TOOL),
    (rule(named("crm_refund")), "write `crm.refund`"),
    (rule(named("give_back")), "write `crm.refund`"),
    (rule(named("mail.sned")), "did you mean `mail.send`?"),
    (rule(named("files.read_flie")), "did you mean `files.read_file`?"),
    (rule(named("send_mial")), "did you mean `send_mail`?"),
    (rule('input.action.name != "crm.refnd"'), TOOL),
    (rule('not input.action.name in {"crm.pay", "crm.refnd"}'), TOOL),
    ('risky := {"crm.pay", "crm.refnd"} # <\n' + rule("risky[input.action.name]"), TOOL),
    ('risky contains "crm.refnd" # <\nrisky contains "crm.pay"\n' + rule("input.action.name in risky"), TOOL),
    ('caps := {"crm.refnd": 5} # <\n' + rule("object.get(caps, input.action.name, 0) > 1"), TOOL),
    ('caps := {"crm.refnd": 5} # <\n' + rule("input.action.name in object.keys(caps)"), TOOL),
    ('cap("crm.refnd") := 5 # <\n' + rule("cap(input.action.name) > 1"), TOOL),
    (rule('input.action.name in ({"crm.pay"} | {"crm.refnd"})'), TOOL),
    (rule('some name in ["crm.refnd"]', "name == input.action.name"), TOOL),
    (rule("input.action.name in data.typo"), TOOL),
    (rule('startswith(input.action.name, "cmr.")'), "did you mean `crm.`?"),
    (rule('startswith(input.action.name, "crm_")'), "did you mean `crm.`?"),
    (rule(MAIL, f'"hr.raed" in {CONTEXT}.tools_used'), "did you mean `hr.read`?"),
    (rule(MAIL, f'{CONTEXT}.tools_used[_] == "hr_read"'), "write `hr.read`"),
    # Stages and other fixed values
    (rule('input.action.stage == "excute"'), "input.action.stage is never `excute`; did you mean `execute`?"),
    (rule('input.action.stage != "run"'), "the values are: execute, offer, propose"),
    (rule('input.action.stage in {"proposal", "execute"}'), "did you mean `propose`?"),
    (rule('object.get(input.action, "stage", "") == "Execute"'), "did you mean `execute`?"),
    (
        "at(stage) if input.action.stage == stage\n" + rule('at("offer")') + "\n" + rule('at("exec")'),
        "`exec`",
    ),
    (rule('input.action.kind == "tools"'), "did you mean `tool`?"),
    (rule('object.get(input.user, "role", [])[0]'), "unknown field `role`; did you mean `roles`?"),
    (rule('input.action.upstream == "opnai"'), "did you mean `openai`?"),
    (rule('input.agent.id == "suport"'), "did you mean `support`?"),
    # Types
    (rule(PAY, f"{ARGS}.amount > 500"), f"the string {ARGS}.amount is compared with the number 500"),
    (rule(REFUND, f'{ARGS}.amount > "500"'), "without quotes"),
    (rule(REFUND, f'"500" == {ARGS}.amount'), "can never be equal"),
    (rule(REFUND, f'{ARGS}.amount in {{"1", "2"}}'), "can never be equal"),
    (rule(REFUND, f'{ARGS}.urgent == "true"'), "without quotes"),
    (rule(REFUND, f"{ARGS}.note >= 1"), "`to_number`"),
    (rule(REFUND, f"{ARGS}.amount > data.caps.text"), 'the string "500"'),
    (rule(PAY, f'object.get({ARGS}, "amount", 0) > 500'), "`to_number`"),
    (rule('input.action.name in {"crm.refund", "crm.pay"}', f"{ARGS}.amount > 500"), "`to_number`"),
    (rule(f"{ARGS}.account > 500"), "`to_number`"),
    (
        "large(x) if x > 5 # <\n" + "\n".join(rule(each, f"large({ARGS}.amount)") for each in (REFUND, PAY)),
        "`to_number`",
    ),
    (rule(PAY, f"{ARGS}.amount * 2 > 500"), "is used as a number"),
    (rule(REFUND, f"sum([each.sku | some each in {ARGS}.lines]) > 5"), "is used as a number"),
    (rule(MAIL, f'endswith({ARGS}.to, "@example.org")'), "`some item in`"),
    (rule(REFUND, f'"secret" in {ARGS}.note'), "use `contains`"),
    (rule(f'{TOTALS}.refunded > "500"'), "without quotes"),
    (rule(f'{CONTEXT}.steps > "5"'), "without quotes"),
    (rule(f"{CONTEXT}.tools_used > 3"), "use `count`"),
    (rule(f'count({CONTEXT}.history) > "3"'), "without quotes"),
    # Totals
    (rule(f"{TOTALS}.refundd > 500"), "unknown total `refundd`; did you mean `refunded`?"),
    (f"import {TOTALS} as sums\n" + rule('object.get(sums, "spent", 0) > 5'), "the totals are: calls, mails"),
    (rule(MAIL, f"{TOTALS}.refunded > 500"), "neither counts `mail.send` nor is shown to it"),
    (rule(MAIL, f"{TOTALS}.mails > 5", f"{TOTALS}.refunded > 500"), "`totals.refunded.shown_to`"),
    (rule('input.action.name in {"crm.refund", "crm.pay"}', f"{TOTALS}.refunded > 5"), "counts `crm.pay`"),
    (rule(named("files.delete"), f"{TOTALS}.refunded > 500"), "counts `files.delete`"),
    (rule('startswith(input.action.name, "mail.")', f"{TOTALS}.refunded > 500"), "counts `mail.send`"),
    (rule('input.action.kind == "model"', f"{TOTALS}.refunded > 500"), "counts a model's call"),
    (rule(named("gpt-4o"), f"{TOTALS}.refunded > 500"), "counts `gpt-4o`"),
    (f"over if {TOTALS}.refunded > 5 # <\n{rule(REFUND, 'over')}\n{rule(MAIL, 'over')}", "`mail.send`"),
    (rule('input.action.stage == "offer"', f"{TOTALS}.refunded > 5"), "no totals at the stage `offer`"),
    (rule("input.action.descriptor.outbound", f"{TOTALS}.refunded > 5"), "counts `mail.send`"),
    # Labels and flags
    (rule(f'"hrr" in {CONTEXT}.data_labels'), "unknown data label `hrr`; did you mean `hr`?"),
    (rule(f"some label in {CONTEXT}.data_labels", 'label in {"hr", "薪水"}'), "unknown data label `薪水`"),
    (rule(f'count({{"HR"}} & {{x | some x in {CONTEXT}.data_labels}}) > 0'), "did you mean `hr`?"),
    (rule(f'"hrr" in object.get({CONTEXT}, "data_labels", [])'), "did you mean `hr`?"),
    (rule(f'not "verified_caller" in {CONTEXT}.labels'), "did you mean `verified-caller`?"),
    (rule(f'"moderaton" in {CONTEXT}.flags'), "unknown flag `moderaton`; did you mean `moderation`?"),
    (rule(f'"moderaton:hate" in {CONTEXT}.flags'), "guardrail `moderaton`; did you mean `moderation`?"),
    (rule('"moderation:violance" in input.action.response_flags'), "did you mean `violence`?"),
    (rule(f"some flag in {CONTEXT}.flags", 'startswith(flag, "custm:")'), "did you mean `custom`?"),
    (rule(f'"untrustd" in {CONTEXT}.flags'), "did you mean `untrusted`?"),
    (rule(f'"hr" in {CONTEXT}.flags'), "`input.context.data_labels`"),
    # History
    (f"used contains call.tool if {CALL}\n" + rule('used["hr.raed"]'), "did you mean `hr.read`?"),
    (rule(f"some call in array.reverse({CONTEXT}.history)", LOOKUP, "call.result.acount"), "`account`?"),
    (rule(CALL, 'call.tool == "crm.lokup"', "call.result.account"), "did you mean `crm.lookup`?"),
    (DID + rule('did("crm.pay")', 'not did("crm.lokup")'), "did you mean `crm.lookup`?"),
    (rule(CALL, 'call.outcome == "success"'), "the values are: failed, ok, unknown"),
    (rule(CALL, 'object.get(call, "outcom", "") == "ok"'), "did you mean `outcome`?"),
    (rule(CALL, LOOKUP, "call.result.acount"), "`acount` in `remember.result`; did you mean `account`?"),
    (rule(CALL, LOOKUP, "call.arguments.amount"), "`crm.lookup` does not have `amount` in `remember."),
    (rule(CALL, 'call.tool == "crm.refund"', "call.arguments.note"), "`note` in `remember.arguments`"),
    (rule(CALL, 'call.tool == "crm.pay"', "call.result.id"), "add the field there"),
    (rule(CALL, "call.result.balance"), "no declared tool has `balance`"),
    (rule(CALL, LOOKUP, "call.result.owner.ctiy"), "did you mean `city`?"),
    (rule(CALL, 'call.tool == "files.stat"', "call.result.size"), "declare it with `remember`"),
    (LOOKUPS + rule("some each in lookups", "each.arguments.amount"), "`crm.lookup` does not have"),
    (
        rule(
            "some i", f'{CONTEXT}.history[i].tool == "crm.lookup"', f"{CONTEXT}.history[i].arguments.amount"
        ),
        "`crm.lookup` does not have",
    ),
    (rule(CALL, LOOKUP, "call.result.account > 5"), "`to_number`"),
    (rule(CALL, "call.time > time.now_ns() - 1e9"), "`time.parse_rfc3339_ns`"),
    (rule(f'"hr.read" in {CONTEXT}.history'), "such as `tool`"),
    (rule(CALL, 'call.tool == "send_mail"'), "never in the history; read `tools_used`"),
]

DOUBTFUL = [
    (rule(REFUND, f"is_string({ARGS}.amount)", f'startswith({ARGS}.amount, "-")'), "is used as a string"),
    (rule(f"{ARGS}.account == 5"), "can never be equal"),
    (rule(named("crm.close_account")), "`crm.close_account` is not declared"),
    (rule('startswith(input.action.name, "crm.re")', f"{ARGS}.tenant_id"), "argument `tenant_id`"),
    (rule(f'"hr" in {CONTEXT}.labels'), "`input.context.data_labels`"),
    (rule(CALL, 'call.outcome in {"failed", "error"}'), "is never `error`"),
]

RIGHT = [
    rule(named("crm.cancel"), f"{ARGS}.order_id > 100", f"{ARGS}.reason"),
    rule(PAY, f"is_array({ARGS}.account)", f"some each in {ARGS}.account", 'each != "a"'),
    rule(f"{TOTALS}.refunded > 500"),
    rule(MAIL, f'"hr.read" in {CONTEXT}.tools_used'),
    rule(REFUND, f"{ARGS}.amount > data.caps.good", f"{ARGS}.id == 7", f'{ARGS}.id != "7a"'),
    rule(REFUND, f"{ARGS}.note == null", f"{ARGS}.extras.any.thing > 1", f"{ARGS}.reference > 5"),
    rule(REFUND, f'{ARGS}.address["邮编"] == "100000"', f"{ARGS}.lines[0].price > 1"),
    rule(REFUND, f'not {ARGS}.currency in {{"EUR", "JPY"}}'),
    rule(REFUND, f'object.get({ARGS}, "amount", "") == ""', f'object.get({ARGS}, "note", false) == false'),
    rule(REFUND, f'{ARGS}.urgent in {{true, "true"}}'),
    rule(REFUND, f"{ARGS}.urgent == true") + "\n" + rule(REFUND, f'{ARGS}.urgent == "true"'),
    rule(PAY, f"to_number({ARGS}.amount) > 500"),
    rule('input.action.name in {"crm.refund", "crm.pay"}', f"is_number({ARGS}.amount)", f"{ARGS}.amount > 5"),
    rule('input.action.name in {"crm.refund", "mail.send"}', f"{ARGS}.amount > 5"),
    'empty(x) if x == ""\nempty(x) if x == 0\n' + rule(REFUND, f"empty({ARGS}.amount)"),
    "n(x) := x if is_number(x)\nn(x) := to_number(trim_space(x)) if is_string(x)\n"
    + rule(PAY, f"n({ARGS}.amount) > 5"),
    'bad("n", x) if x > 5\nbad("s", x) if x > "m"\n'
    + rule(REFUND, f'bad("n", {ARGS}.amount)', f'bad("s", {ARGS}.note)'),
    f"value := {ARGS}.amount if {REFUND}\nvalue := count({ARGS}.to) if {MAIL}\n" + rule("value > 5"),
    f"value := {ARGS}.amount if {REFUND}\nelse := to_number({ARGS}.amount)\n" + rule("value > 5"),
    f"large if {ARGS}.sum > 5\n" + rule(REFUND, f'large with {ARGS} as {{"sum": {ARGS}.amount}}'),
    rule(f"not {REFUND}", f"{ARGS}.subject"),
    rule('object.get(input.action, "stage", "none") == "none"'),
    rule('input.action.name in {"crm.refund", "crm_refund"}'),
    # Tools that are not declared, and other actions
    rule(named("files.write_file"), f"{ARGS}.amout > 5", f'{ARGS}.amount == "x"'),
    rule(named("files.read_file"), f"{ARGS}.path > 5"),
    rule('input.action.name in {"files.read_files", "files.head_file", "files.session", "files.read_file2"}'),
    rule('startswith(input.action.name, "files.")', f"{ARGS}.amout"),
    rule('input.action.upstream == "files"', f"{ARGS}.account > 5"),
    rule(
        'input.action.name in {"Bash", "send_email", "send_sms", "functions.exec", "mcp__files__read_file"}'
    ),
    rule(named("Bash"), f'contains({ARGS}.command, "rm")'),
    rule(f'{ARGS}.path == "/etc"'),
    rule(named("crm.anything"), f"{ARGS}.amout > 5"),
    rule('input.action.name in {"gpt-4o", "gpt-4.1", "crm.passthrough", "openai.models", "sidegate.run"}'),
    rule('input.action.upstream != "local"', f'"public-channel" in {CONTEXT}.labels'),
    rule("input.user.claims.level > 5", 'input.agent.id == "billing"'),
    # Totals
    rule("not input.action.descriptor.outbound", f"{TOTALS}.refunded > 500"),
    rule(named("crm.lookup"), f"{TOTALS}.refunded > 500"),
    rule(MAIL, f"{TOTALS}.mails + {TOTALS}.calls > 5"),
    rule('input.action.kind == "model"', f"{TOTALS}.calls > 5"),
    rule('startswith(input.action.name, "crm.")', f"{TOTALS}.refunded > 5"),
    rule(f"some name, value in {TOTALS}", "value > data.caps[name]"),
    f"over if {TOTALS}.refunded > 5\nover if {TOTALS}.mails > 5\n"
    + "\n".join(rule(each, "over") for each in (REFUND, MAIL)),
    'cap := {"crm.refund": "refunded", "mail.send": "mails"}\n'
    + rule(f"{TOTALS}[cap[input.action.name]] > 5"),
    # Labels, flags and history
    rule(f'"薪资" in {CONTEXT}.data_labels', '"hr" in input.action.descriptor.data_labels'),
    rule(f"some flag in {CONTEXT}.flags", 'flag in {"moderation:hate", "custom:any", "analyzer:unchecked"}'),
    rule(f"some flag in {CONTEXT}.flags", 'flag in {"duplicate", "custom", "moderation:unchecked"}'),
    'secret := {"hr", "phone"}\n'
    + rule("some each in secret", f"each in {CONTEXT}.data_labels")
    + "\n"
    + rule("some each in secret", f"each in {CONTEXT}.findings"),
    rule(PAY, CALL, LOOKUP, f"call.result.account == {ARGS}.account", "call.result.owner.street"),
    rule(f"sum([call.arguments.amount | {CALL}]) > 5"),
    rule(CALL, "time.parse_rfc3339_ns(call.time) > 5", f"call.time < {CONTEXT}.time", "not call.omitted"),
    LOOKUPS + rule("lookups[count(lookups) - 1].arguments.customer"),
    DID + rule('did("crm.pay")', 'did("files.stat")'),
    rule(CALL, LOOKUP, f"some other in {CONTEXT}.history", "other.arguments.amount > 5"),
]
