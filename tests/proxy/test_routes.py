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
