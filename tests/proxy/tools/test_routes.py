from urllib.parse import unquote

import pytest

from adapters.errors import Malformed
from proxy.config import schema
from proxy.tools.catalog import Catalog
from proxy.tools.routes import Routes

REQUESTS = {"order": "GET /orders/{id}", "export": "GET /orders/export", "cancel": "POST /orders/{id}:cancel"}
ROUTES = Routes(
    Catalog(schema.Config(tools={name: {"request": line} for name, line in REQUESTS.items()}), {}).declared
)


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/orders/订单7", ("order", {"id": "订单7"})),
        ("GET", "/orders/export", ("export", {})),
        ("HEAD", "/orders/export", ("export", {})),
        ("POST", "/orders/7:cancel", ("cancel", {"id": "7"})),
        ("DELETE", "/orders/7", None),
        ("GET", "/orders/7/items", None),
    ],
)
def test_the_most_literal_route_wins(method, path, expected):
    match = ROUTES.match(method, path)
    assert (match and (match[0].name, match[1])) == expected


@pytest.mark.parametrize("path", ["/orders/EXPORT", "/orders/export.csv", "/orders/export/", "/Orders/7"])
def test_a_path_that_a_lenient_router_would_send_elsewhere_is_refused(path):
    with pytest.raises(Malformed, match="write it exactly so"):
        ROUTES.match("GET", path)


def routes_of(*paths):
    tools = {f"t{n}": {"request": f"GET {path}", "sensitive": ["pin"]} for n, path in enumerate(paths)}
    return Routes(Catalog(schema.Config(tools=tools), {}).declared)


SPLIT = routes_of("/c/{base}...{head}", "/f/{id}", "/f/{id}.{format}", "/f/{a}~{b}", "/t/{z}x{y}-{pin}.png")


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("/c/v1.0...fork:v2.0", {"base": "v1.0", "head": "fork:v2.0"}),
        ("/f/7.json", {"id": "7", "format": "json"}),
        ("/f/7", {"id": "7"}),
        ("/t/1x2-3.4.png", {"z": "1", "y": "2", "pin": "3.4"}),
    ],
)
def test_a_segment_is_split_between_its_parameters(path, values):
    assert SPLIT.match("GET", path)[1] == values


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ("/c/a...b...c", "two readings"),
        ("/c/a....b", "two readings"),
        ("/f/7.1.json", "two readings"),
        ("/f/.7.json", "two readings"),
        ("/t/1X2x3-4.png", "two readings"),
        ("/f/7%2Ejson", "percent-encoded"),
        ("/f/a.b~c", "might read this path as .* or "),
    ],
)
def test_a_segment_with_two_readings_is_refused(sent, cause):
    with pytest.raises(Malformed, match=cause):
        SPLIT.match("GET", unquote(sent), sent)


def test_a_sensitive_value_is_hidden_however_its_segment_might_be_split():
    assert SPLIT.without_sensitive("/t/1x2-sec-ret.png/more", "*") == "/t/1x2-*/more"


def test_a_long_segment_is_matched_without_backtracking():
    assert routes_of("/{a}.{b}.{c}.{d}.{e}/end").match("GET", "/" + "." * 8000 + "/other") is None
