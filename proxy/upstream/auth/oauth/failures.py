"""Tells the caller and the operator that an authorization server gave no token."""

import logging

from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.keeper import RETRY_AFTER

log = logging.getLogger(__name__)

_throttle = LogThrottle()


def log_failure(upstream: str, error: OAuthError) -> None:
    """Logs the server's own words, once a minute for each upstream and status."""
    if _throttle.allows((upstream, error.status, error.error == "invalid_grant")):
        words = f": {error.description!r}" if error.description else ""
        log.warning("No token for the upstream '%s'. Its authorization server %s%s", upstream, error, words)


def token_unavailable(upstream: str, error: OAuthError) -> ProxyError:
    """Logs the failure, and returns the error for a call that was not sent because of it."""
    log_failure(upstream, error)
    message = f"The upstream '{upstream}' was not called, since its authorization server {error}."
    refusal = ProxyError(
        "TOKEN_UNAVAILABLE",
        message,
        retryable=error.is_transient,
        retry_after=RETRY_AFTER if error.is_transient else None,
    )
    if not error.is_transient:
        refusal.suggestion = "Ask an operator to check the upstream's `auth`. Sidegate's log has the details."
    refusal.is_about_the_target = True
    return refusal
