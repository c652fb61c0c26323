"""The URL and the headers with which a model is asked, and the headers of its response."""

from urllib.parse import parse_qsl, quote, urlencode

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.formats.contract import UrlLayout
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.forwarding.relay import response_headers
from proxy.forwarding.sending import Outgoing, as_inspected, below_base_url
from proxy.http.headers import forget_old_body
from proxy.http.target import Target
from proxy.routing import sites

_FOR_ANY_UPSTREAM = ("User-Agent", "traceparent", "tracestate")
_FOR_ANY_OF_ITS_KIND = ("Accept", "Accept-Encoding", "anthropic-version", "anthropic-beta", "OpenAI-Beta")
_ANTHROPIC_VERSION = "2023-06-01"
_KEPT_IN_TRANSLATION = (
    "Retry-After",
    "Retry-After-Ms",
    "X-Should-Retry",
    "X-Request-Id",
    "Request-Id",
    "Content-Encoding",
)
_NAME_CHARACTERS = "/:@*, "


def target_of(flow: Flow, attempt: ModelAttempt) -> Target:
    """Returns the path and the query for the attempt's model, below its upstream's base URL."""
    request, candidate, upstream = attempt.request, attempt.candidate, attempt.upstream
    stream, called, is_native = request.summary.stream, request.path, candidate.format is request.format
    if upstream is request.mount:
        layout = sites.with_one_version(called.site, upstream.layout, upstream.handle.destination.base_path)
        if is_native and (not called.model or called.model == candidate.id):
            path = flow.route.target.path
            if layout is not called.site:
                path = layout.prefix + path.removeprefix(called.site.prefix)
            return Target(path, candidate.format.query(layout, stream=stream))
        if not is_native:
            is_azure = "api-version=" in layout.query and not called.site.prefix.endswith("/v1")
            layout = layout._replace(by_deployment=is_azure)
    else:
        layout = _with_query(upstream.layout, called.site.query if is_native else "")
    endpoint = called.endpoint if is_native else candidate.format.endpoint(stream=stream)
    return Target(
        candidate.format.path(layout, candidate.id, endpoint), candidate.format.query(layout, stream=stream)
    )


def _with_query(layout: UrlLayout, callers: str) -> UrlLayout:
    kept = urlencode(
        [pair for pair in parse_qsl(callers, keep_blank_values=True) if pair[0] != "api-version"]
    )
    return layout._replace(query="&".join(filter(None, (layout.query, kept))))


def outgoing_request(flow: Flow, attempt: ModelAttempt) -> Outgoing:
    request, upstream, given = attempt.request, attempt.upstream, attempt.headers
    if upstream is request.mount:
        sent, keys = given.copy(), flow.route.headers.api_keys
    else:  # The other headers were meant for the upstream that was called: its account, its cookies.
        names = _FOR_ANY_UPSTREAM + (
            _FOR_ANY_OF_ITS_KIND if attempt.candidate.format is request.format else ()
        )
        sent, keys = CIMultiDict((name, value) for name in names for value in given.getall(name, ())), []
        if upstream.settings.kind == "anthropic":
            sent.setdefault("anthropic-version", _ANTHROPIC_VERSION)
    if attempt.is_body_replaced:
        forget_old_body(sent)
    as_inspected(sent, attempt.body)
    target = below_base_url(upstream, attempt.target)
    return Outgoing(flow.inbound.method, target, sent, attempt.body, keys, upstream.settings.timeouts)


def model_response_headers(
    flow: Flow, attempt: ModelAttempt, given: CIMultiDictProxy[str]
) -> CIMultiDict[str]:
    outgoing = response_headers(flow, attempt.upstream, given, attempt.target)
    if attempt.translator:
        kept = [
            (name, outgoing[name])
            for name in (*_KEPT_IN_TRANSLATION, "X-Sidegate-Request-Id")
            if name in outgoing
        ]
        outgoing = CIMultiDict([*kept, ("Content-Type", "application/json")])
    if attempt.request.format.has_body and attempt.evaluation.action.kind == "model":
        name = attempt.candidate.name
        outgoing["X-Sidegate-Model"] = name if name.isascii() else quote(name, _NAME_CHARACTERS)
        outgoing["X-Sidegate-Upstream"] = attempt.upstream.name
        if attempt.dropped:
            outgoing["X-Sidegate-Dropped"] = quote(", ".join(sorted(attempt.dropped)), _NAME_CHARACTERS)
    return outgoing
