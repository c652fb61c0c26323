"""A configuration with which no user could connect, or not safely, is refused at load."""

import pytest
import yaml

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support.sidecar import merged

BASE = {
    "upstreams": {"notes": {"kind": "mcp", "url": "https://mcp.example", "auth": {"type": "oauth_user"}}},
    "agents": {"chat": {"key": "sg-Zq4vN8wT1xR6bK3mJ9sL2dF7", "trust_user": True, "tools": ["notes.*"]}},
}


def auth(**keys):
    return {"upstreams": {"notes": {"auth": keys}}}


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (auth(client_id="a", client_secret="made-up-secret"), "could choose who gets its secret"),
        (auth(token_url="https://login.example/token"), "give both"),
        (auth(issuer="http://login.example"), "use https://"),
        (auth(authorization_parameters={"redirect_uri": "https://a.example"}), "cannot be set here"),
        ({"upstreams": {"notes": {"kind": "http"}}}, "add `authorization_url`"),
        ({"upstreams": {"oauth": {"kind": "http", "url": "https://a.example"}}}, "choose another name"),
        ({"tools": {"notes.sidegate_connect": {"upstream": "notes"}}}, "a built-in tool"),
        ({"listen": "0.0.0.0:7070"}, "set `public_url`"),
        ({"public_url": "http://sidegate.example"}, "use https://"),
        ({"state": {"redis": "redis://127.0.0.1:1"}}, "state.key"),
        ({"connections": {"sign_in": {"client_id": "a"}}}, "add a `jwt` section"),
        ({"connections": {"return_urls": {"chta": "https://a.example"}}}, "no such agent"),
    ],
)
def test_the_error_says_what_to_change(tmp_path, change, advice):
    (file := tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(merged(BASE, change)))
    with pytest.raises(ConfigError, match=advice):
        loader.load(loader.Source(file, {}))
