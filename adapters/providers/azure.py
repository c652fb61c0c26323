"""Azure's URL layout. Nothing else recognises Azure.

Azure has no `kind` of its own. A request is for Azure if its query has `api-version`, which either the
caller's SDK or the upstream's `api_version` put there.
"""

from urllib.parse import parse_qsl, quote, urlencode

from adapters.formats.contract import UrlLayout

KEY_HEADER = "api-key"
PREFIX = "/openai"
DEPLOYMENT_PATTERN = "/deployments/(?P<deployment>[^/]+)"
HOST = "openai.azure.com"
"""The host whose model profiles apply to an upstream with `api_version`, even one behind a gateway."""
_VERSION_PARAMETER = "api-version"


def is_azure(query: str) -> bool:
    return f"{_VERSION_PARAMETER}=" in query


def configured_layout(base_path: str, api_version: str, *, has_version: bool) -> UrlLayout:
    """Returns the layout of an upstream with `api_version`. Azure's `/v1` API has no deployments."""
    query = urlencode({_VERSION_PARAMETER: api_version})
    return UrlLayout("" if PREFIX in base_path else PREFIX, query, by_deployment=not has_version)


def needs_deployment(called: UrlLayout) -> bool:
    """Returns whether a server that was called in this layout takes a chat request by deployment."""
    return is_azure(called.query) and not called.prefix.endswith("/v1")


def deployment_path(model: str) -> str:
    return f"/deployments/{quote(model, safe='')}"


def without_version(query: str) -> str:
    """Returns the query without `api-version`, which was meant for the upstream that was called."""
    pairs = parse_qsl(query, keep_blank_values=True)
    return urlencode([pair for pair in pairs if pair[0] != _VERSION_PARAMETER])
