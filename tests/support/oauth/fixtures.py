"""The fixtures of the OAuth tests. Each program starts once in a test process, when a test first needs it."""

import pytest

from tests.support.oauth.provider import Provider


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(shared_provider):
    """Returns the authorization server, with its default settings and no requests counted."""
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="session")
def shared_protected_mcp(shared_provider):
    from tests.support.oauth.services import protected_mcp_server  # The SDK takes a second to import.

    with protected_mcp_server(shared_provider) as running:
        yield running


@pytest.fixture
def protected_mcp(shared_protected_mcp):
    shared_protected_mcp.reset()
    return shared_protected_mcp


@pytest.fixture(scope="session")
def shared_protected_api(shared_provider):
    from tests.support.oauth.services import protected_http_tool

    with protected_http_tool(shared_provider) as running:
        yield running


@pytest.fixture
def protected_api(shared_protected_api):
    shared_protected_api.reset()
    return shared_protected_api


@pytest.fixture(scope="module")
def user_browser():
    from tests.support.oauth.browser import browser

    with browser() as running:
        yield running
