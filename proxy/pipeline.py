"""The life of every call, whatever door it came through."""

from aiohttp import web

from proxy.call import Call
from proxy.stages import refuse
from proxy.stages.audit import audit_ending, audit_sending
from proxy.stages.authorize import authorize
from proxy.stages.forward import forward
from proxy.stages.identify import identify_agent, identify_user
from proxy.stages.inspect import inspect
from proxy.stages.locate import locate
from proxy.stages.parse import parse
from proxy.stages.reserve import reserve
from proxy.stages.rewrite import rewrite
from proxy.stages.settle import settle


async def govern(call: Call) -> web.StreamResponse:
    try:
        locate(call)  # First, so that every refusal is in the caller's dialect.
        identify_agent(call)  # Before the body is read: a stranger gets no memory.
        await parse(call)
        await identify_user(call)  # After it: the body may name the user.
        await authorize(call)
        reserve(call)  # After policy: a denied call spends nothing.
        rewrite(call)
        audit_sending(call)  # Before it leaves: a crash cannot hide that it did.
        answer = await forward(call)
        response = await inspect(call, answer)
    except Exception as error:
        response = await refuse.respond(call, error)
    finally:
        # A caller that hangs up cancels this task. Neither step awaits, so both still run.
        settle(call)
        recorded = audit_ending(call)
    return response if recorded else refuse.unrecorded(call, response)
