"""Paths: what we accept has one reading, and a lenient router finds the tool that we authorized."""

import posixpath
import re
from urllib.parse import quote, unquote

from adapters.errors import Malformed
from proxy.config import schema
from proxy.http import target
from proxy.tools.catalog import Catalog
from proxy.tools.routes import Routes

TEMPLATES = {  # The most literal first, as a service would have them.
    "export": "/orders/export",
    "cancel": "/orders/{id}:cancel",
    "order": "/orders/{id}",
    "item": "/orders/{id}/items/{item}",
    "report": "/报表/{name}.pdf",
    "card": "/users/{user}/cards/{pin}",
    "users": "/users/",
}
TOOLS = {name: {"request": f"GET {path}", "sensitive": ["pin"]} for name, path in TEMPLATES.items()}
ROUTES = Routes(Catalog(schema.Config(tools=dict(reversed(TOOLS.items()))), {}).declared)
PLANTED = "\N{SNOWMAN}" * 4


def seeds():
    for template in TEMPLATES.values():
        path = quote(re.sub(r"\{\w+\}", "A7", template), safe="/:")
        spellings = (path, path.upper(), f"{path}/", f"{path}.csv?a=%2F&b", f"/x/%2e%2e{path}", f"{path};v=1")
        yield from map(str.encode, spellings)


def fits(template, path):
    wanted, given = template.split("/"), path.split("/")
    return len(wanted) == len(given) and all(map(segment_fits, wanted, given))


def segment_fits(wanted, given):
    if "{" not in wanted:
        return wanted == given
    start, end = wanted.partition("{")[0], wanted.partition("}")[2]
    return given.startswith(start) and given.endswith(end) and len(given) > len(start + end)


def routed(path, read=str):
    return next((name for name, each in TEMPLATES.items() if fits(read(each), read(path))), None)


def leniently(path):
    return path.lower().rstrip("/")


def check(data):
    raw = data.decode("latin-1")
    try:
        parsed = target.parse(raw)
        found = ROUTES.match("GET", path := parsed.decoded_path)
    except Malformed:
        return
    assert raw in (str(parsed), f"{parsed}?")
    assert path.count("/") == max(1, parsed.path.count("/"))
    assert posixpath.normpath(path.replace("\\", "/")) == (path.removesuffix("/") or "/")
    assert not re.search(r"[\x00-\x1f\x7f]", path)
    twice = unquote(path)  # As behind a second proxy.
    assert twice.count("/") == path.count("/")
    assert not {".", ".."} & set(twice.split("/"))
    assert (found and found[0].name) == routed(path) == routed(path, leniently)
    if found:
        tool, values = found
        assert TEMPLATES[tool.name].format(**values) == path
        if "pin" in values and PLANTED not in path:
            with_value = TEMPLATES[tool.name].format(**values | {"pin": values["pin"] + PLANTED})
            assert PLANTED not in ROUTES.without_sensitive(f"{with_value}/more", "*")
