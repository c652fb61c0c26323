"""The phases of every request, in order, whichever way it came in."""

import asyncio

from aiohttp import web

from proxy.authorization.authorize import authorize
from proxy.core.flow import Flow
from proxy.core.public_pages import public_page
from proxy.core.route import TICKET_MARK
from proxy.forwarding.attempts import finish
from proxy.forwarding.responses import release_response, respond_to_stop, respond_with_error
from proxy.ingress.identify import identify_agent, identify_user
from proxy.ingress.routes import choose_further_ingress, choose_ingress, match_route, redeem_ticket


async def handle(flow: Flow) -> web.StreamResponse:
    """Takes a request through the pipeline, and returns its response."""
    may_be_public = flow.inbound.raw_path.startswith(tuple(flow.plan.public_pages))
    if may_be_public and (page := await public_page(flow)) is not None:
        return page  # Such as a step of a sign-in, which is no agent's call.
    try:
        match_route(flow)  # First, so that every error is in the caller's format.
        if TICKET_MARK in flow.route.target.query:
            await redeem_ticket(flow)
        for on_route in flow.hooks.on_route:
            await on_route(flow)
        await identify_agent(flow)  # Before the body is read, so that an unknown caller cannot use memory.
        hooks = flow.hooks
        for on_admit in hooks.on_admit:
            await on_admit(flow)

        ingress = choose_ingress(flow) or await choose_further_ingress(flow)
        request = flow.request = await ingress.read(flow)
        await identify_user(flow, request)  # After the body, which may name the user.
        for on_request in hooks.on_request:
            await on_request(flow, request)

        request = flow.request = await ingress.resolve(flow, request)  # Models, or complete arguments.
        for on_resolved in hooks.on_resolved:
            await on_resolved(flow, request)

        permit = await authorize(flow, request)  # Policy sees exactly what would be sent.
        for on_permit in hooks.on_permit:
            await on_permit(flow, permit)

        response = flow.response = await ingress.execute(flow, permit)  # One attempt, or several.
    except Exception as error:
        response = await respond_with_error(flow, error)
    except asyncio.CancelledError:
        if not flow.stopped_by:
            raise
        response = await respond_to_stop(flow)
    finally:
        finish(flow)  # A caller that hangs up cancels this task. This never awaits, so it still runs.
    return await release_response(flow, response)
