"""The names under which tools are listed."""

import random
import re

from proxy.config import schema
from proxy.tools.catalog import Catalog
from proxy.tools.names import with_digest

SERVERS = ["a", "a_b", "a-", "7", "s" * 70]
PIECES = ["a", "b", "_", ".", "-", "@", "__v", "1", "/", "é", "查", "x" * 30]


def catalog_of(declared, listings):
    upstreams = {name: {"kind": "mcp", "url": "http://127.0.0.1/mcp"} for name in SERVERS}
    return Catalog(schema.Config(upstreams=upstreams, tools={name: {} for name in declared}), listings)


def test_each_name_is_valid_leads_to_its_own_tool_and_ignores_what_else_is_listed():
    chance = random.Random(16)

    def name():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 4)))

    declared = [
        "a.b.a",
        "a_a",
        "b/c",
        "b:c",
        "查.询",
        "查.订",
        "9.lives",
        "y" * 100,
        "y" * 101,
        with_digest("a.查"),
    ]
    listings = {server: {name(): {} for _ in range(400)} for server in SERVERS}
    listings["a"] |= {"查": {}, "b.b": {}, with_digest("a.b.b").removeprefix("a_"): {}}
    full, empty = catalog_of(declared, listings), catalog_of(declared, {})
    remote = [(server, each) for server in SERVERS for each in listings[server]]
    for tool in [*full.declared, *(full.on_server(*each) for each in remote)]:
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool.listed_name)
        assert full.named(tool.listed_name).key == tool.key
        assert empty.named(tool.key).listed_name == tool.listed_name
        if tool.server and tool.settings.enabled:
            assert tool.settings.upstream in empty.may_list(tool.listed_name)


def test_names_that_clients_have_stored_stay_the_same():
    catalog = catalog_of(["crm.get_order", "crm.get_order@1.2", "crm.查询"], {})
    keys = ["crm.get_order", "crm.get_order@1.2", "crm.查询", "a.read", "a.café.menu"]
    assert [catalog.named(key).listed_name for key in keys] == [
        "crm_get_order",
        "crm_get_order__v1_2",
        "crm-8183d1eff7",
        "a_read",
        "a_cafe_menu-27e24acae1",
    ]
