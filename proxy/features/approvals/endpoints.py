"""The endpoints `/approvals/<id>` and `/resume/<id>`, at which a caller comes back to an earlier call."""

import re
from dataclasses import dataclass

from aiohttp import web

from adapters import error_formats, json_text
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.request import Request
from proxy.core.taint import Taint
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.features.approvals.errors import expired_error
from proxy.features.approvals.resumes import Resumes
from proxy.features.approvals.sessions import session_status
from proxy.features.approvals.state import ResumedCall, StatusQuery
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.forwarding.responses import json_response
from proxy.forwarding.tools.requests import tool_request, upstream_of
from proxy.forwarding.tools.resolve import check_built_in, resolve_tool_call
from proxy.identity.caller import ClientContext
from proxy.ingress.bodies import json_object_in, read_body
from proxy.ingress.tool_api import EnvelopeIngress, local_request, require_route
from proxy.policy.inputs import Action
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot

_STORED_ID = re.compile(r"[a-z]+_[0-9a-z]+")


def _id_in_path(flow: Flow) -> str:
    given = flow.route.target.path[1:]
    return given if _STORED_ID.fullmatch(given) else ""


def _continue_from(flow: Flow, snapshot: Snapshot) -> None:
    flow.facts.taint, flow.facts.proposed_by = flow.facts.taint | Taint.of(snapshot), snapshot.proposed_by


@dataclass(slots=True, eq=False, repr=False)
class _SessionQuery(Request):
    """A request for the status of a runaway session's approval."""

    entry: Entry


class ApprovalIngress(EnvelopeIngress):
    """Returns the status of an approval to its caller, with the call's result once there is one."""

    name = "approvals"

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def read(self, flow: Flow) -> Request:
        _, body = await read_body(flow)
        require_route(
            flow, is_known=flow.inbound.method == "GET" and bool(flow.route.target.decoded_path[1:])
        )
        return local_request(flow, body)

    async def resolve(self, flow: Flow, request: Request) -> Request:
        entry, asking = await self._ledger.get(_id_in_path(flow)), flow.caller.context
        if entry is None or entry.scope != flow.caller.digest or entry.kind == "keyed":
            raise ProxyError("NOT_FOUND", "This caller has no such approval. It may have expired.")
        if not entry.snapshot:
            raise expired_error()
        if entry.kind == "session":
            return _SessionQuery(request.action, None, request.body, request.headers, entry)
        snapshot = Snapshot.unpack(entry.snapshot)
        context = ClientContext(user=asking.user, issued_key=asking.issued_key, **snapshot.stated)
        flow.caller = flow.caller._replace(context=context)
        flow.facts.asking_session = None if asking.session == snapshot.stated["session"] else asking.session
        _continue_from(flow, snapshot)
        tool, given = flow.plan.catalog.named(snapshot.tool), snapshot.arguments
        action = Action.of_tool(tool, "execute", given)
        flow.request = query = StatusQuery(
            action, upstream_of(flow, tool), b"", request.headers, self, tool, given, entry=entry
        )
        # The caller would get the call's result, so it must still own the data.
        if tool.is_built_in and entry.kind == "call":
            if (
                flow.plan.built_in_tools[tool.name].depends_on_session(given)
                and asking.session != snapshot.stated["session"]
            ):
                raise ProxyError.denied(
                    "context", "SESSION_REQUIRED", "Send the X-Sidegate-Session of the call that was held."
                )
            check_built_in(flow, tool, given)
        return query

    async def respond(self, flow: Flow, request: Request) -> web.Response:
        assert isinstance(request, _SessionQuery)
        return json_response(flow, error_formats.success(session_status(request.entry)))


class ResumeIngress(EnvelopeIngress):
    """Shows a failed call on GET, and makes it again on POST, with the edits in the body."""

    name = "resume"

    def __init__(self, resumes: Resumes) -> None:
        self._resumes = resumes

    async def read(self, flow: Flow) -> Request:
        _, body = await read_body(flow)
        require_route(
            flow, is_known=flow.inbound.method in ("GET", "POST") and bool(flow.route.target.decoded_path[1:])
        )
        return local_request(flow, body)

    async def resolve(self, flow: Flow, request: Request) -> Request:
        if flow.inbound.method != "POST":
            return request
        failed = await self._resumes.find(flow, _id_in_path(flow))
        tool = flow.plan.catalog.named(failed.tool)
        if not failed.resumes_left or not tool.settings.resumes:
            raise ProxyError.denied("action", "RESUMES_USED_UP", "This call cannot be resumed again.")
        given = _edited(tool, failed.arguments, json_object_in(request.body))
        flow.facts.alerts = ["duplicate"] if failed.may_have_run else []
        _continue_from(flow, failed)
        call = tool_request(flow, self, tool, given, request.body)
        resumed = ResumedCall(
            call.action,
            call.upstream,
            call.body,
            call.headers,
            self,
            tool,
            given,
            call.key,
            resume_id=_id_in_path(flow),
            failed=failed,
            is_edited=given != failed.arguments,
        )
        if resumed.is_a_repeat:
            resumed.key = failed.key or call.key
        return await resolve_tool_call(flow, resumed)

    async def respond(self, flow: Flow, request: Request) -> web.Response:
        failed, catalog = await self._resumes.find(flow, _id_in_path(flow)), flow.plan.catalog
        shown = {
            "tool": failed.tool,
            "arguments": sensitive.hide(failed.arguments, *catalog.marks_of(catalog.named(failed.tool))),
            "resumes_left": failed.resumes_left,
            "may_have_run": failed.may_have_run,
        }
        return json_response(flow, error_formats.success(shown))


def _edited(tool: Tool, before: JsonObject, edits: JsonObject) -> JsonObject:
    """Returns the arguments after the edits, in which null removes one. They may come under `arguments`."""
    if list(edits) == ["arguments"] and "arguments" not in tool.properties | before:
        edits = json_text.object_at(edits, "arguments")
    return {name: each for name, each in (before | edits).items() if edits.get(name, True) is not None}
