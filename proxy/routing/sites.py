"""How to address a provider for a call that its own SDK did not make."""

import re
from urllib.parse import urlencode, urlsplit

from adapters.formats.contract import UrlLayout
from proxy.config.schema import Upstream

# What each SDK puts after the base URL. Only Gemini's beta has every feature.
_PREFIXES = {"anthropic": "/v1", "gemini": "/v1beta"}
_OPENAIS_OWN_HOSTS = (".openai.com", ".azure.com")


def site_of(upstream: Upstream) -> UrlLayout:
    path = urlsplit(upstream.url).path
    has_version = re.search(r"/v1\w*(?:/|$)", path)
    if upstream.api_version:
        query = urlencode({"api-version": upstream.api_version})
        return UrlLayout("" if "/openai" in path else "/openai", query, by_deployment=not has_version)
    return UrlLayout("" if has_version else _PREFIXES.get(upstream.kind, ""))


def with_one_version(called: UrlLayout, own: UrlLayout, base_path: str) -> UrlLayout:
    """Returns the caller's site, with a version added or removed so that the provider's URL has one.

    SDKs disagree on whether a base URL ends in the version: Anthropic's adds `/v1`, and Vercel's does not.
    """
    if not called.prefix and own.prefix in _PREFIXES.values():
        return called._replace(prefix=own.prefix)
    if called.prefix.startswith("/v1") and base_path.endswith(called.prefix):
        return called._replace(prefix="")
    return called


def chat_cap_key_of(upstream: Upstream) -> str:
    """OpenAI's newer models reject `max_tokens`, and many other servers ignore its successor."""
    is_openai = upstream.api_version or (urlsplit(upstream.url).hostname or "").endswith(_OPENAIS_OWN_HOSTS)
    return upstream.max_tokens_key or ("max_completion_tokens" if is_openai else "max_tokens")
