"""What `sidegate check` says about tools."""

import pytest

from proxy.config import loader
from proxy.config.schema import Config
from proxy.config.validation import tool_advice
from tests.support.programs import ROOT
from tests.support.sidecar import command


def advice(tools, **agents):
    config = Config.model_validate({"tools": tools, "agents": agents})
    return [(problem.location[1], problem.message) for problem in tool_advice.warnings(config)]


def test_one_line_names_what_a_model_has_to_guess():
    properties = {
        "told": {"description": "Said."},
        "blank": {"description": " "},
        "tenant": {},
        "lines": {"items": {"properties": {"sku": {}, "count": {"description": "How many."}}}},
        "tree": {"$ref": "#/$defs/tree"},
    }
    parameters = {"properties": properties, "$defs": {"tree": {"description": "A tree."}}}
    tool = {"request": "PUT /orders/{id}", "parameters": parameters, "bind": {"tenant": "tenant"}}
    assert advice({"a.put": tool, "a.off": tool | {"enabled": False}}) == [
        ("a.put", "a model has to guess at id, blank, lines.sku; add a description")
    ]


def test_a_long_list_is_shortened():
    [(_, message)] = advice({"a": {"parameters": {"properties": {f"p{n}": {} for n in range(40)}}}})
    assert "p5 and 34 more;" in message


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("crm.get_order", "crm.fetchOrder", True),
        ("crm.get_address", "crm.addresses_get", True),
        ("crm.get_order", "crm.get_order_v2", True),
        ("crm.get_order", "crm.cancel_order", False),
        ("crm.get_order", "crm.list_orders", False),
        ("crm.get_order", "crm.get_order@2", False),
        ("crm.search", "kb.search", False),
        ("fx.usd_to_eur", "fx.eur_to_usd", False),
    ],
)
def test_names(first, second, alike):
    found = advice({first: {}, second: {}})
    assert [(name, f"name is nearly that of {first};" in text) for name, text in found] == [
        (second, True)
    ] * alike


TEMPLATE = "{} the {} that the signed-in customer placed in our online shop, using the number on its receipt."


@pytest.mark.parametrize(
    ("first", "name", "second", "alike"),
    [
        ("Gets the status of an order by its number.", "crm.peek", "Fetch order status by number", True),
        ("根据订单号查询订单的物流状态", "crm.track", "根据订单编号查询订单物流状态。", True),
        ("Gets one order.", "crm.cancel_order", "Gets one order.", True),
        ("Gets one order.", "crm.get_order@2", "Gets one order.", False),
        ("根据订单号查询订单", "crm.void", "根据订单号取消订单", False),
        (TEMPLATE.format("Gets", "order"), "crm.cancel_order", TEMPLATE.format("Cancels", "order"), False),
        (TEMPLATE.format("Gets", "order"), "crm.get_return", TEMPLATE.format("Gets", "return"), False),
    ],
)
def test_descriptions(first, name, second, alike):
    found = advice({"crm.get_order": {"description": first}, name: {"description": second}})
    assert [text.startswith("its description") for _, text in found] == [True] * alike


def test_an_agent_sees_only_what_is_enabled_granted_and_within_its_level():
    tools = {f"crm.t{letter}{letter}x": {} for letter in "abcdefghijklmnopqrstu"}
    tools |= {"crm.taax@2": {}, "crm.off": {"enabled": False}, "crm.wipe": {"permission": "admin"}}
    [(name, message)] = advice(
        tools,
        wide={"tools": ["crm_*"]},
        denied={"tools": ["*"], "deny_tools": ["crm.taax"]},
        reader={"tools": ["*"], "level": "read_only"},
        elsewhere={"tools": ["kb.*"]},
    )
    assert (name, message[:14]) == ("wide", "sees 21 tools,")


def test_many_copies_give_one_line_each():
    assert len(advice({f"d{n}.ping": {"description": "Pings."} for n in range(500)})) == 499


def test_check_advises_and_loading_does_not(tmp_path):
    file = tmp_path / "sidegate.yaml"
    file.write_text(
        "upstreams: {crm: {kind: http, url: 'http://crm.invalid'}}\nagents: {a: {tools: ['*']}}\n"
        "tools:\n  crm.get: {upstream: crm, request: 'GET /{id}'}\n"
    )
    done = command("check", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("warning: sidegate.yaml:4: tools.crm.get.parameters: ")
    assert loader.load(loader.Source(file, {})).warnings == []


def test_the_demo_needs_no_advice():
    source = loader.Source(ROOT / "proxy/apps/demo/sidegate.yaml", {"STAND_INS": "http://stand-ins.invalid"})
    assert list(tool_advice.warnings(loader.load(source).config)) == []
