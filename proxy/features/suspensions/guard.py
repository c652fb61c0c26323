"""Applies the suspensions to a request, in whatever phase it is."""

from collections.abc import Sequence
from contextlib import suppress

from proxy.audit import times
from proxy.core.attempt import ModelAttempt
from proxy.core.caller import Caller
from proxy.core.context import BuildContext
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest, Request, ResourceRequest, ToolRequest
from proxy.core.upstream import Candidate, Routing
from proxy.errors import ProxyError
from proxy.features.suspensions.matching import CallerNames, Matcher, Model, caller_names
from proxy.features.suspensions.suspension import Suspension
from proxy.features.suspensions.suspension_set import SuspensionSet
from proxy.identity.bearer import unverified_claims
from proxy.policy.decision import Decision
from proxy.tools.catalog import Tool

_PARTS = {"agent": "agent", "user": "user", "tenant": "user", "session": "context"}


class Guard:
    """The checks for one version of the suspensions, under one revision of the configuration."""

    def __init__(self, context: BuildContext, suspensions: SuspensionSet) -> None:
        self.version = suspensions.version
        self._catalog, self._scrubber = context.catalog, context.audit.scrubber
        self._find = Matcher(
            suspensions.active.values(), context.config, context.catalog, suspensions.clock
        ).find

    def check(self, flow: Flow, tools: Sequence[Tool] = ()) -> None:
        """Refuses a request if its caller, the model that it is trying or one of these tools is suspended."""
        if found := self._find(_names_in(flow), _models_in(flow), tools):
            raise self._error_of(found)

    def refusal_of(
        self, caller: Caller, tool: Tool | None, sessions: Sequence[str | None]
    ) -> ProxyError | None:
        found = self._find(caller_names(caller, sessions=sessions), (), [tool] if tool else ())
        return found and self._error_of(found)

    def error_for(self, flow: Flow) -> ProxyError | None:
        """Returns the error that ends a request in flight, or None if it may go on."""
        names, models, request = _names_in(flow), _models_in(flow), flow.request
        found = self._find(names, models, [*_tools_called(flow), *filter(None, [flow.facts.held_tool])])
        if not found and flow.permit and isinstance(request, ModelRequest) and flow.decisions.offers:
            offered = [each for each in flow.decisions.offers if each not in flow.decisions.hidden]
            if self._find(names, models, list(map(self._catalog.named, offered))):
                hosted = set(offered).intersection(request.hosted_tools)  # The provider runs these itself.
                found = self._find(names, models, list(map(self._catalog.named, hosted)))
        return found and self._error_of(found)

    def error_for_caller(self, flow: Flow) -> ProxyError | None:
        """Returns the error of a suspended caller's request that no hook is about to see, as in a queue."""
        found = self._find(_names_in(flow)) if flow.request is None or flow.permit else None
        return found and self._error_of(found)

    def check_request(self, flow: Flow, request: Request) -> None:
        """Refuses a request as soon as it has been read, unless it may be the repeat of a write."""
        if not _may_be_a_repeat(request):
            self.check(flow, _tools_called(flow))

    async def check_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest) and _runs_a_model(request):
            names, others = _names_in(flow), _other_models(flow, request)
            pinned = list(map(self._catalog.named, request.summary.pinned_tools))
            # A budget may have put a suspended model first, which `on_reserve` then passes over.
            each = [self._find(names, [_model_of(c), *others], pinned) for c in request.routing.candidates]
            found = each[0] if all(each) else None
        else:
            found = self._find(_names_in(flow), _models_in(flow), _tools_called(flow))
        if found is None:
            return
        error = self._error_of(found)
        if _may_be_a_repeat(request) and await _was_sent_before(flow):
            message = f"{error.message} This call was sent before that, so the action may have happened."
            error, details = ProxyError("OUTCOME_UNKNOWN", message, reasons=error.reasons), error.details
            error.details = details
        raise error

    def without_suspended(self, flow: Flow, request: ModelRequest, routing: Routing) -> Routing:
        """Returns the routing without its suspended models, so that a fallback serves in their place."""
        if flow.line or not _runs_a_model(request):  # A line of a batch has no fallback.
            return routing
        names = _names_in(flow)
        found = [(each, self._find(names, [_model_of(each)])) for each in routing.candidates]
        errors = [(each, self._error_of(suspension)) for each, suspension in found if suspension]
        if len(errors) == len(found):
            raise errors[0][1]
        for candidate, error in errors:
            flow.decisions.note_skipped(candidate, error.message)
        kept = tuple(each for each, suspension in found if not suspension)
        return routing._replace(candidates=kept) if errors else routing

    def hide_offers(self, flow: Flow, request: ModelRequest) -> None:
        """Keeps the suspended tools from the model. The provider itself would run some of them."""
        decisions, names = flow.decisions, _names_in(flow)
        models = list(map(_model_of, request.routing.candidates))
        for name, offer in decisions.offers.items():
            tool = offer.action.tool
            if tool and name not in decisions.hidden and (found := self._find(names, models, [tool])):
                if name in request.summary.pinned_tools:
                    raise self._error_of(found)
                denied = {name: Evaluation(offer.action, Decision(False, self._error_of(found).reasons))}
                decisions.offers, decisions.hidden = (
                    {**decisions.offers, **denied},
                    {**decisions.hidden, **denied},
                )

    def _error_of(self, suspension: Suspension) -> ProxyError:
        """Returns the refusal. It names no user or session, which the caller knows and a record masks."""
        target, kind = suspension.target, suspension.target.kind
        what = f"The {kind} '{target.given[kind]}'" if kind in ("agent", "tool", "model") else f"This {kind}"
        ends = suspension.expires_at
        until = f" until {times.to_the_second(times.of_epoch(ends))}" if ends else ""
        reason = self._scrubber.text(suspension.reason)
        message = f"{what} is suspended{until}: {reason}{'' if reason[-1:] in '.!?。！？' else '.'}"
        error = ProxyError.because("SUSPENDED", _PARTS.get(kind, "action"), "SUSPENDED", message)
        error.details = {"suspension_id": suspension.id}
        error.is_about_the_target = bool(target.model)
        return error


def _names_in(flow: Flow) -> CallerNames:
    route, user = flow.route, flow.request.end_user if flow.request else ""
    of_mcp = route.client_session or (route.mcp.session if route.mcp else None)
    caller = flow.caller if flow.request else _expected_caller(flow)
    return caller_names(caller, user=user, sessions=(of_mcp, flow.facts.job_id, *flow.facts.run_names))


def _expected_caller(flow: Flow) -> Caller:
    """Returns the caller of a request that is queued or being uploaded, and whose user is not yet identified.

    Its JWT is read without being verified, since a name here can only get the request refused.
    """
    agent, user, context, _ = caller = flow.caller
    if not agent or user.id:
        return caller
    claims = unverified_claims(token.removeprefix("Bearer ")) if (token := context.user_token) else None
    with suppress(ProxyError):  # The pipeline refuses such a caller later.
        user = flow.plan.identities.user_now(agent, context.user, context.tenant, claims, context.issued_key)
    return caller._replace(user=user)


def _tools_called(flow: Flow) -> list[Tool]:
    """Returns the tool that a request calls, or what `tools` grants it as, such as `sidegate.run`."""
    request = flow.request
    if isinstance(request, ToolRequest) and request.is_status_query:
        return []  # Asking what became of a call does not call its tool.
    if flow.tool:
        return [flow.tool]
    return [Tool(request.action.name, is_declared=True)] if request and request.action.kind != "model" else []


def _models_in(flow: Flow) -> list[Model]:
    """Returns the models that a request is using now. Those that it may yet fall back to are left out."""
    request, attempt = flow.request, flow.attempt
    if isinstance(request, ResourceRequest) and flow.inbound.method == "POST":  # Such as a prompt's cache.
        named = (request.path.model, request.document.get("model"))
        return [Model(each, each, request.upstream.name) for each in named if each and isinstance(each, str)]
    if not (isinstance(attempt, ModelAttempt) and _runs_a_model(attempt.request)):
        return []
    return [_model_of(flow.facts.socket_model or attempt.candidate), *_other_models(flow, attempt.request)]


def _runs_a_model(request: ModelRequest) -> bool:
    """Returns whether a model works on the request. Fetching or cancelling a stored response needs none."""
    purpose = request.format.purpose
    return request.summary.stream if purpose == "fetch" else purpose not in ("list", "describe")


def _model_of(candidate: Candidate) -> Model:
    return Model(candidate.name, candidate.id, candidate.upstream.name)


def _other_models(flow: Flow, request: ModelRequest) -> list[Model]:
    """Returns the names in a request that are no candidates: a route's, and those that a provider may run."""
    names = request.summary.models
    is_listed = bool(names) and names[0] in flow.plan.models.listed
    is_a_candidate = is_listed or any(each.name in names[:1] for each in request.routing.candidates)
    return [Model(each, each, request.upstream.name) for each in names[is_a_candidate:]]


def _may_be_a_repeat(request: Request) -> bool:
    """Returns whether the request is a write that the ledger may know, by its key or by its approval."""
    if not (isinstance(request, ToolRequest) and request.tool.has_effects and request.runs_the_tool):
        return False
    return bool(request.key or request.tool.settings.requires_confirmation)


async def _was_sent_before(flow: Flow) -> bool:
    with suppress(ProxyError):  # The plain refusal says nothing about an earlier request.
        return await flow.plan.approvals.is_repeat(flow)
    return False
