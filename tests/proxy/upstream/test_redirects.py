"""Which locations count as an MCP server's own origin."""

import pytest
from yarl import URL

from proxy.upstream.redirects import Redirects


@pytest.mark.parametrize(
    ("url", "location", "target"),
    [
        ("http://files.test/a/mcp", "mcp/", "/a/mcp/"),
        ("http://files.test/a/mcp", "/v2/工具?x=1#top", "/v2/%E5%B7%A5%E5%85%B7?x=1"),
        ("http://files.test/a/mcp", "http://FILES.test:80", "/"),
        ("https://files.test/a/mcp", "http://files.test/a/mcp/", "/a/mcp/"),
        ("https://files.test:8443/a/mcp", "http://files.test:8443/a/mcp/", "/a/mcp/"),
        ("https://files.test:8443/a/mcp", "http://files.test/a/mcp/", None),
        ("http://files.test/a/mcp", "https://files.test/a/mcp", None),
        ("http://files.test/a/mcp", "http://files.test:81/a/mcp", None),
        ("http://files.test/a/mcp", "//other.test/a/mcp", None),
        ("http://files.test/a/mcp", "http://files.test@other.test/", None),
        ("http://files.test/a/mcp", "http://[", None),
        ("http://files.test/a/mcp", None, None),
    ],
)
def test_a_redirect_supplies_a_path_only_within_the_origin(url, location, target):
    assert Redirects(URL(url)).target_after("/a/mcp", location) == target
