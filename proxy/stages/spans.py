"""A span for each call, and one below it for each attempt. They hold no text and no arguments."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from proxy import money
from proxy.call import Call, ModelExchange
from proxy.features.tracing.tracer import Attributes, Tracer
from proxy.policy.inputs import Action
from proxy.stages.data import editors

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PROVIDERS = {"gemini": "gcp.gemini"}
_PORTS = {"http": 80, "https": 443}
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def begin_attempt(call: Call, tracer: Tracer) -> None:
    call.attempt_span = tracer.begin_sending(_own_span(call, tracer))
    call.trace_headers = tracer.headers_of(call.attempt_span)


def end_attempt(call: Call, tracer: Tracer, ended: float) -> None:
    span, call.attempt_span = call.attempt_span, None
    assert span is not None
    if not span.is_recording():
        return
    scrub, address = editors.text_scrubber(call), urlsplit(call.upstream.settings.url)
    status = call.exchange and call.exchange.status
    attributes: Attributes = {
        "sidegate.upstream": call.upstream.name,
        "server.address": address.hostname,
        "server.port": address.port or _PORTS[address.scheme] if address.scheme in _PORTS else None,
        "http.response.status_code": status or None,
        "error.type": str(status) if status and status >= 400 else _fault(call),
    }
    name = _method(call)
    if (model := call.model) and (operation := _operation(call, model)):
        name = f"{operation} {scrub(model.choice.id)}"
        attributes = {**attributes, "gen_ai.operation.name": operation, **_of_model(call, model, scrub)}
    elif call.use:
        tool = scrub(call.use.tool.name)
        name = f"execute_tool {tool}"
        attributes = {**attributes, "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    if call.mcp and call.is_proxied_mcp and call.mcp.message.method:
        method = scrub(call.mcp.message.method)
        name, attributes = name if call.use else method, {**attributes, "mcp.method.name": method}
    if call.stated.session:
        attributes = {**attributes, "gen_ai.conversation.id": scrub(call.stated.session)}
    tracer.end(span, name, attributes, _wall_ns(ended))


def end_call(call: Call, tracer: Tracer) -> None:
    span = _own_span(call, tracer)
    if not span.is_recording():
        return
    action, model = call.action if call.is_parsed else None, call.model
    mount = f"/{door}" if (door := call.own_door or (call.upstream_name and call.door.name)) else ""
    is_callers_fault = call.outcome == "refused" and (call.status or 0) < 500
    attributes: Attributes = {
        "http.request.method": _method(call),
        "http.route": mount,
        "http.response.status_code": call.status,
        "error.type": None if is_callers_fault else _fault(call),
        "sidegate.request_id": call.id,
        "sidegate.agent": call.agent,
        "sidegate.kind": action.kind if action else None,
        "sidegate.name": editors.text_scrubber(call)(_without_address(action)) if action else None,
        "sidegate.outcome": call.outcome,
        "sidegate.code": call.refusal.code if call.refusal else None,
        "sidegate.cost": model.cost / money.ONE if model and model.cost is not None else None,
    }
    tracer.end(span, f"{_method(call)} {mount}".strip(), attributes, time.time_ns())


def _own_span(call: Call, tracer: Tracer) -> "Span":
    """It is made late, since a tool's call may take its parent from the model's call that proposed it."""
    if call.span is None:
        call.span = tracer.begin_serving(call.traceparent, _wall_ns(call.started))
        own = tracer.headers_of(call.span).get("traceparent", "")
        if own[3:35] != call.traceparent[3:35]:  # The caller named no trace, or none that is valid.
            call.traceparent = own
    return call.span


def _operation(call: Call, model: ModelExchange) -> str | None:
    if model.format.purpose != "generate":
        return "embeddings" if model.format.purpose == "embed" else None
    if call.upstream.settings.kind == "gemini":
        return "generate_content"
    return "text_completion" if model.choice.format.name == "openai.completions" else "chat"


def _of_model(call: Call, model: ModelExchange, scrub: Callable[[str], str]) -> Attributes:
    kind, usage = call.upstream.settings.kind, model.usage
    asked: Attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(kind, kind),
        "gen_ai.request.model": scrub(model.choice.id),
        "gen_ai.request.stream": model.request.stream,
    }
    if usage is None:
        return asked
    return {
        **asked,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cached,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
    }


def _without_address(action: Action) -> str:
    """An MCP resource's name ends in its URI."""
    return action.name if action.kind == "model" else action.name.partition(":")[0]


def _fault(call: Call) -> str | None:
    return (
        None if call.outcome in ("ok", "abandoned") else call.refusal.code if call.refusal else call.outcome
    )


def _method(call: Call) -> str:
    return call.method if call.method in _METHODS else "HTTP"


def _wall_ns(monotonic: float) -> int:
    return time.time_ns() - int((time.monotonic() - monotonic) * 1e9)
