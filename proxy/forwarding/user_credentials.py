"""Says whose OAuth token a request is sent with, and keeps apart what each user's token has fetched."""

from typing import NamedTuple

from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.tools.snapshot import fingerprint
from proxy.upstream.auth.source import TokenSource

BEFORE_THE_ACCOUNT = " account "
"""The separator in a reader, after which comes the account that the caller's own token names."""


class _Presenter(NamedTuple):
    """The caller as its own JWT identified it."""

    caller: Caller


class _Scopes(dict[str, str]):
    """The last result of `credential_scope`, by the upstream's name."""


def note_presented_token(flow: Flow) -> None:
    """Remembers a caller who came with a JWT, since an approved call takes on the claims that were held."""
    if flow.caller.user.verified and flow.caller.context.user_token:
        flow.state[_Presenter] = _Presenter(flow.caller)


def holder(flow: Flow) -> Caller:
    """Returns the caller whose token is sent. A JWT that the request has goes before one that was held."""
    presenter = flow.state.get(_Presenter)
    return presenter.caller if presenter else flow.caller


def token_source(flow: Flow, upstream: Upstream) -> TokenSource | None:
    """Returns the source of the upstream's tokens, or None if it has none or a recording answers for it."""
    interceptor = flow.plan.interceptor
    return None if interceptor and interceptor.is_replaying else upstream.credentials.tokens


async def credential_scope(flow: Flow, upstream: Upstream | None) -> str:
    """Returns the id of the caller's own credential at the upstream, or "" if all callers share one.

    It raises the refusal of a caller who can have no token there.
    """
    if not (upstream and upstream.credentials.is_per_user and (source := token_source(flow, upstream))):
        return ""
    scope = flow.state[_Scopes][upstream.name] = await source.scope(holder(flow))
    return scope


def known_scope(flow: Flow, upstream: Upstream) -> str:
    """Returns what `credential_scope` has returned. If it was not asked, the request shares with no other."""
    if not (upstream.credentials.is_per_user and token_source(flow, upstream)):
        return ""
    return flow.state[_Scopes].get(upstream.name, flow.id)


async def reader_of(flow: Flow, upstream: Upstream | None) -> str:
    """Returns the key under which what the upstream gave is kept for this caller and credential."""
    if upstream and upstream.credentials.is_per_user:
        return flow.caller.digest + await credential_scope(flow, upstream)
    return flow.caller.digest + (_own_account(flow, upstream) if flow.route.bearer else "")


def _own_account(flow: Flow, upstream: Upstream | None) -> str:
    """Returns a digest of whom the caller's own token for the upstream names, or "" unless it is a JWT.

    The token itself changes with each refresh. Its claims are unverified here, so they only narrow who may
    use an id that is a secret already.
    """
    bearer = flow.route.bearer
    if not (upstream and bearer and "sub" in bearer.claims and upstream.settings.takes_callers_credentials):
        return ""
    return BEFORE_THE_ACCOUNT + fingerprint(bearer.claims.get("iss"), bearer.claims["sub"])


async def keep_credential(flow: Flow, upstream: Upstream | None, seconds: float) -> None:
    """Makes sure that the caller has a token at the upstream, and can get one while the call waits."""
    if upstream and upstream.credentials.is_per_user and (source := token_source(flow, upstream)):
        with flow.waiting():
            await source.keep_for(holder(flow), seconds)
