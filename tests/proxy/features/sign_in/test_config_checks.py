import pytest

from proxy.config.schema import Config
from proxy.features.sign_in import config_checks

JWT = {"issuer": "https://login.example", "audience": "sidegate", "jwks_url": "https://login.example/keys"}
NOTES = {"kind": "mcp", "url": "https://notes.example/mcp"}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"agents": {"a": {"client_ids": ["x"]}}}, "needs a `jwt` section"),
        ({"jwt": JWT | {"issuer": "my-app", "scope": "a"}}, "is a URL"),
        ({"jwt": JWT, "agents": {"a": {"client_ids": ["x*"]}}}, "whole id"),
        ({"jwt": JWT, "agents": {"a": {"client_ids": ["*"]}, "b": {"client_ids": ["*"]}}}, "'a' already"),
        ({"upstreams": {"n": NOTES | {"public_url": "https://n.example"}}}, "add `listen`"),
        ({"upstreams": {"n": NOTES | {"kind": "http", "sign_in": "direct"}}}, "only to an MCP server"),
    ],
)
def test_a_key_that_would_do_nothing_is_an_error(sections, words):
    (problem,) = config_checks.errors(Config.model_validate(sections))
    assert words in problem.message
