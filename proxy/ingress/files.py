"""The APIs of files, uploads and stores, at an upstream's mount."""

from dataclasses import replace
from typing import NamedTuple, cast

from aiohttp import web

from adapters.formats.resources import resumable
from adapters.formats.resources.base import ResourceFormat
from proxy.authorization.evaluate import enforce, evaluate, subject_of
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.outcome import Progress
from proxy.core.permit import Permit
from proxy.core.request import ResourceRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding import resources
from proxy.forwarding.attempts import begin_sending, reserve, respond_locally, start_attempt
from proxy.forwarding.callers_keys import require_key
from proxy.forwarding.files.calls import Call
from proxy.forwarding.files.downloads import Download
from proxy.forwarding.files.exchange import Sender, Unsuccessful
from proxy.forwarding.files.forms import FormUpload
from proxy.forwarding.files.listing import OwnList
from proxy.forwarding.files.parts import AddPart, BeginParts, EndParts
from proxy.forwarding.files.resumable import SendChunk, StartSession
from proxy.forwarding.models.candidates import confinement_error
from proxy.ingress.passthrough import request_action
from proxy.policy.agent_input import holders_of
from proxy.policy.inputs import Action
from proxy.reporting.records import record_sending
from proxy.routing.rules import RouteInput
from proxy.storage.resource_store import Resource

_UPLOADS: dict[str, type[Call]] = {
    "form": FormUpload,
    "resumable": StartSession,
    "begin_parts": BeginParts,
    "part": AddPart,
    "end_parts": EndParts,
}
_ABOUT_NO_FILE = ("MODEL_NOT_GRANTED", "TOOL_DENIED", "AGENT_ROLE_REQUIRED")
"""The reasons for a denial that nothing in a file could lift."""


class _Read(NamedTuple):
    """The call that has read a request, and will send it."""

    call: Call


class FilesIngress(Ingress):
    """Reads an operation on a resource that a provider keeps, and serves it if that is the caller's."""

    name = "files"

    async def read(self, flow: Flow) -> ResourceRequest:
        """Reads no body, since no disk is given to a caller whose user is not known yet."""
        mount, (wire, path) = flow.route.upstream, flow.route.api
        assert mount is not None
        wire = cast(ResourceFormat, wire)
        return ResourceRequest(
            _action(flow, mount, wire), mount, b"", flow.route.headers.end_to_end, wire, path
        )

    async def resolve(self, flow: Flow, request: ResourceRequest) -> ResourceRequest:
        wire, named = request.format, await _named_in_path(flow, request)
        if (holder := resources.holder_of(flow, [named] if named else [])) and holder is not request.upstream:
            if holder.settings.kind != request.upstream.settings.kind:
                raise ProxyError("NOT_FOUND", f"That id belongs to the upstream '{holder.name}'.")
            flow.request = request = replace(request, action=_action(flow, holder, wire), upstream=holder)
        require_key(flow, request.upstream)
        if wire.transfer:
            await _refuse_before_reading(flow, request.action)
        call = _class_of(flow, wire)(flow, request, named)
        await call.read()
        await _check_references(flow, request)
        flow.facts.resources = {**flow.facts.resources, **({named.id: named} if named else {})}
        assert request.action.details is not None
        request.action.details |= {"file": call.file} if call.file else {}
        flow.state[_Read] = _Read(call)
        return request

    async def execute(self, flow: Flow, permit: Permit[ResourceRequest]) -> web.StreamResponse:
        request, call = permit.request, flow.state[_Read].call
        if call.is_local:
            return await respond_locally(flow, permit, lambda _: call.answer())
        _require_trusted_upstream(flow, request)
        start_attempt(flow, attempt := Attempt(permit, Progress()))
        for on_upstream_request in flow.hooks.on_upstream_request:
            await on_upstream_request(flow, attempt)
        await call.prepare()  # Before the reservation, which a long file would hold for nothing.
        if lifetime := request.format.asked_lifetime(request.document):
            attempt.extension = resources.extension_of(call.named, lifetime)
        await reserve(flow, attempt)
        record_sending(flow)
        begin_sending(flow, attempt)
        sender = Sender(flow, attempt, request)
        try:
            return await call.send(sender)
        except Unsuccessful:
            return await sender.relay_failure()

    def error_headers(self, flow: Flow, error: ProxyError) -> dict[str, str]:
        """Says that a refused chunk ends its upload. The SDK sends a chunk again unless it is told so."""
        is_chunk = cast(ResourceFormat, flow.route.api[0]).transfer == "resumable"
        return {resumable.STATUS: "final"} if is_chunk and not error.retryable else {}


INGRESS = FilesIngress()


def _class_of(flow: Flow, wire: ResourceFormat) -> type[Call]:
    if wire.transfer == "resumable" and resumable.session_in(flow.route.target.query):
        return SendChunk
    if wire.transfer:
        return _UPLOADS[wire.transfer]
    return OwnList if wire.paging else Download if wire.operation == "download" else Call


def _action(flow: Flow, upstream: Upstream, wire: ResourceFormat) -> Action:
    action = request_action(
        flow, upstream, wire.action_name, flow.route.target.decoded_path, is_read=wire.is_read
    )
    listed, agent = (
        flow.plan.models.listed,
        flow.plan.inputs.agents.of(flow.caller.agent, flow.caller.context.issued_key),
    )
    granted = dict.fromkeys(model for each in holders_of(agent) for model in each["models"])
    assert action.details is not None
    action.details |= {"resource": wire.kind, "operation": wire.operation}
    # A model that `models` does not list can be called at any upstream.
    if unserved := [
        each for each in granted if each in listed and upstream.name not in listed[each].upstreams
    ]:
        action.details["unserved_models"] = unserved
    return action


async def _named_in_path(flow: Flow, request: ResourceRequest) -> Resource | None:
    """Returns the record of the path's id, and refuses the request if anything in the path is another's."""
    wire, (_, _, stored_id, endpoint) = request.format, request.path
    if not stored_id:
        return None
    found = await resources.require_own(flow, request.upstream, [stored_id], wire.parent or wire.kind)
    # A store that is open to all may hold a file that is not.
    within = await resources.look_up(flow, endpoint.split("/")[-2:]) if wire.parent and not found else {}
    if not all(resources.is_own(flow, each) for each in within.values()):
        raise resources.not_owner()
    return found.get(stored_id)


async def _check_references(flow: Flow, request: ResourceRequest) -> None:
    """Refuses a body that names a file which is not the caller's. What it names passes its taint on."""
    if not request.document:
        return
    ids = request.format.read_request(request.document, request.path).resources
    flow.facts.resources = found = await resources.require_own(flow, request.upstream, ids)
    if (holder := resources.holder_of(flow, found.values())) and holder is not request.upstream:
        raise ProxyError("BAD_REQUEST", f"The request names a file that the upstream '{holder.name}' holds.")
    for each in found.values():
        flow.facts.taint |= resources.taint_in(each)


async def _refuse_before_reading(flow: Flow, action: Action) -> None:
    """Refuses a caller that may upload nothing, before its file takes any disk or time."""
    flow.decisions.subject = subject_of(flow)
    evaluation = await evaluate(flow, action)
    if not evaluation.decision.allow and any(
        each["code"] in _ABOUT_NO_FILE for each in evaluation.decision.reasons
    ):
        enforce(flow, evaluation)


def _require_trusted_upstream(flow: Flow, request: ResourceRequest) -> None:
    """Refuses sensitive values that a route on `findings` would keep from this upstream in a prompt."""
    (agent, user, context, _), findings = flow.caller, flow.facts.findings
    if not findings:
        return
    size = request.text.size if request.text else len(request.body)
    given = RouteInput(
        agent,
        "*",
        "generate",
        user.trusted_tenant,
        context.task,
        context.intent,
        flow.id,
        findings,
        lambda: size // 4,
    )
    trusted = flow.plan.models.trusted_upstreams(given)
    if trusted is not None and request.upstream.name not in trusted:
        raise confinement_error()
