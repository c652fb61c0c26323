"""Spans, at a real OTLP receiver over both protocols, and `traceparent` with and without them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from proxy.features.tracing import tracer
from tests.support import endpoints
from tests.support.model_responses import Reply
from tests.support.programs import eventually, free_port
from tests.support.sidecar import CHAT, Sidecar, merged, prompt, routed_configuration
from tests.support.upstream import Upstream

PHONE = "13812345678"
CALLER = "cd" * 8


def configuration(url):
    tools = endpoints.tools_configuration(url, {"look": {}, "pay": {"requires_confirmation": True}})
    price = {"input": 1000, "output": 2000}
    return merged(
        routed_configuration(url, models={"gpt": {"fallback": ["claude"], "price": price}}), tools
    ) | {"agents": merged(tools["agents"], {"support": {"models": ["*"]}})}


class Seen(NamedTuple):
    span: Span
    service: str

    @property
    def attributes(self):
        return {
            each.key: getattr(each.value, each.value.WhichOneof("value")) for each in self.span.attributes
        }

    @property
    def ids(self):
        return self.span.parent_span_id.hex(), self.span.span_id.hex()


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.exports = []

    def Export(self, request, context=None):
        self.exports.append(request)
        return otlp.ExportTraceServiceResponse()

    def spans(self, trace, count):
        """Returns a trace's spans, in the order in which they began."""

        def arrived():
            found = [
                Seen(
                    span,
                    next(a.value.string_value for a in each.resource.attributes if a.key == "service.name"),
                )
                for export in list(self.exports)
                for each in export.resource_spans
                for scope in each.scope_spans
                for span in scope.spans
                if span.trace_id.hex() == trace
            ]
            return len(found) >= count and sorted(found, key=lambda each: each.span.start_time_unix_nano)

        return eventually(arrived)


@contextmanager
def over_http(receiver):
    with Upstream() as server:

        @server.responds
        def take(exchange):
            assert exchange.target == "/v1/traces"
            receiver.Export(otlp.ExportTraceServiceRequest.FromString(exchange.body))
            exchange.send(b"", headers={"Content-Type": "application/x-protobuf"})

        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url}


@contextmanager
def over_grpc(receiver):
    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(receiver, server)
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    finally:
        server.stop(0).wait()


@pytest.fixture(scope="module")
def receiver():
    return Receiver()


@pytest.fixture(scope="module")
def traced(receiver, shared_upstream, tmp_path_factory):
    with over_http(receiver) as env:
        env["OTEL_BSP_SCHEDULE_DELAY"] = "20"
        running = Sidecar(tmp_path_factory.mktemp("traced"), configuration(shared_upstream.url), env=env)
        yield running
        running.finish()


def new_trace(flags="01"):
    trace = os.urandom(16).hex()
    return trace, {"traceparent": f"00-{trace}-{CALLER}-{flags}", "X-Sidegate-User": endpoints.someone()}


@pytest.mark.parametrize("stream", [False, True])
def test_a_models_call_has_the_callers_span_above_it_and_the_providers_below(
    traced, receiver, upstream, stream
):
    trace, headers = new_trace()
    response = traced.post(CHAT, prompt(model="gpt", stream=stream), headers | {"tracestate": "shop=7"})
    served, sent = receiver.spans(trace, 2)
    assert (served.ids[0], sent.ids[0]) == (CALLER, served.ids[1])
    assert upstream.only.headers.get_all("traceparent") == [f"00-{trace}-{sent.ids[1]}-01"]
    assert upstream.only.headers.get_all("tracestate") == ["shop=7"]
    assert [(each.service, each.span.name, each.span.kind) for each in (served, sent)] == [
        ("sidegate", "POST /openai", Span.SPAN_KIND_SERVER),
        ("sidegate", "chat gpt-1", Span.SPAN_KIND_CLIENT),
    ]
    assert sent.attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "gpt-1"),
        ("gen_ai.usage.input_tokens", 11),
        ("gen_ai.usage.output_tokens", 4),
        ("server.port", upstream.port),
    }
    assert served.attributes["sidegate.request_id"] == response.headers["X-Sidegate-Request-Id"]
    assert (served.attributes["sidegate.cost"], served.span.status.code) == (0.019, Status.STATUS_CODE_UNSET)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "model", "name"),
    [
        ("/anthropic/v1/messages", "claude", "chat claude-1"),
        ("/anthropic/v1/messages", "qwen", "chat Qwen/qwen-1"),
        ("/openai/responses", "gpt", "chat gpt-1"),
        (CHAT, "flash", "generate_content flash-1"),
        ("/gemini/v1beta/models/flash", "flash", "generate_content flash-1"),
    ],
)
def test_every_api_has_its_span_and_its_first_token(traced, receiver, upstream, path, model, name, stream):
    body = prompt(model=model, stream=stream)
    if "responses" in path:
        body = {"model": model, "input": "Hi", "stream": stream}
    elif "gemini" in path:
        path += ":streamGenerateContent?alt=sse" if stream else ":generateContent"
        body = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    (trace, headers), first_tokens = new_trace(), "sidegate_time_to_first_token_seconds_count"
    before = traced.metric(first_tokens)
    assert traced.post(path, body, headers).status == 200
    served, sent = receiver.spans(trace, 2)
    assert (served.ids[0], sent.ids[0], sent.span.name) == (CALLER, served.ids[1], name)
    assert upstream.only.headers["traceparent"] == f"00-{trace}-{sent.ids[1]}-01"
    assert (sent.attributes["gen_ai.usage.input_tokens"], traced.metric(first_tokens) - before) == (
        11,
        stream,
    )


def test_each_attempt_has_a_span_and_a_refusal_has_only_its_own(traced, receiver, upstream):
    upstream.responds(lambda e: e.send(status=503) if e.format == "chat" else e.reply(Reply(["Hi"])))
    trace, headers = new_trace()
    assert traced.post(CHAT, prompt(model="gpt"), headers).status == 200
    served, failed, fallback = receiver.spans(trace, 3)
    assert failed.ids[0] == fallback.ids[0] == served.ids[1]
    assert (failed.attributes["error.type"], failed.span.status.code) == ("503", Status.STATUS_CODE_ERROR)
    assert (fallback.attributes["gen_ai.provider.name"], "error.type" in fallback.attributes) == (
        "anthropic",
        False,
    )

    trace, headers = new_trace()
    traced.get("/crm/export", headers)
    (refused,) = receiver.spans(trace, 1)
    assert (refused.attributes["sidegate.code"], refused.ids[0]) == ("DENIED", CALLER)


@pytest.mark.parametrize("endpoint", endpoints.ENDPOINTS.values(), ids=endpoints.ENDPOINTS)
@pytest.mark.parametrize("tool", ["look", "pay"])
def test_a_tool_is_below_its_caller_at_every_endpoint_also_after_an_approval(
    traced, receiver, upstream, endpoint, tool
):
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    trace, headers = new_trace()
    ending = endpoint.call(traced, tool, {"phone": PHONE}, headers)
    if tool == "pay":
        endpoints.decide(traced, endpoints.pending(traced, headers["X-Sidegate-User"])["id"])
        ending = eventually(lambda: (e := endpoint.call(traced, tool, {"phone": PHONE}, headers)).data and e)
    assert ending.data == {"done": True}
    name = f"execute_tool {endpoint.domain}.{tool}"
    (sent,) = eventually(lambda: [each for each in receiver.spans(trace, 2) if each.span.name == name])
    eventually(lambda: (CALLER, sent.ids[0]) in [each.ids for each in receiver.spans(trace, 2)])
    (execution,) = filter(endpoints.is_execution, upstream.received)
    assert execution.headers.get_all("traceparent") == [f"00-{trace}-{sent.ids[1]}-01"]


def test_mcp_may_name_the_parent_in_its_message(traced, receiver, upstream):
    endpoints.serve(upstream, lambda _, respond: respond({}))
    trace, headers = new_trace()
    body, own = endpoints.rpc_request("tools/call", {"name": "crm.look", "arguments": {"n": trace}})
    body["params"]["_meta"] = body["params"]["_meta"] | {"traceparent": headers["traceparent"]}
    assert traced.post("/mcp", body, own).status == 200
    assert receiver.spans(trace, 2)[0].ids[0] == CALLER


def test_no_span_holds_a_value_a_key_or_text(traced, receiver, upstream):
    trace, headers = new_trace()
    headers |= {f"X-Sidegate-{each}": f"{each} {PHONE}" for each in ("User", "Tenant", "Session", "Task")}
    headers["tracestate"] = f"user={PHONE},Bad={PHONE}"
    upstream.replies(f"tiger-lily {PHONE}", calls=[(f"t{PHONE}", {"phone": PHONE})])
    asked = [{"role": "user", "content": f"tiger-lily {PHONE}"}]
    traced.post(f"{CHAT}?user={PHONE}", prompt(model=f"model {PHONE}", messages=asked), headers)
    traced.get(f"/crm/orders/{PHONE}", headers)
    traced.get(f"/crm/{PHONE}", headers)
    traced.get(f"/{PHONE}", headers)
    traced.post(f"/tools/crm.{PHONE}", {}, headers)
    upstream.sends(b'{"error": {"message": "tiger-lily made-up-openai-key"}}', 401)
    traced.post(CHAT, prompt(), headers)
    endpoints.rpc(traced, "/files", "resources/read", {"uri": "file:///tiger-lily.txt"}, headers)
    spans = receiver.spans(trace, 10)
    assert PHONE not in traced.log
    assert spans[1].attributes["gen_ai.conversation.id"] == "Session *******5678"
    everything = b"".join(each.SerializeToString() for each in receiver.exports)
    assert [each for each in (PHONE, "tiger-lily", "made-up") if each.encode() in everything] == []


def test_a_call_without_a_parent_starts_a_trace_and_an_unsampled_one_is_only_passed_on(
    traced, receiver, upstream
):
    unsampled, headers = new_trace("00")
    traced.post(CHAT, prompt(), headers)
    assert upstream.only.headers["traceparent"].split("-")[1::2] == [unsampled, "00"]
    record = traced.record(traced.post(CHAT, prompt(), {"traceparent": "junk"}))
    assert receiver.spans(record["trace_id"], 2)[0].ids[0] == ""
    assert bytes.fromhex(unsampled) not in b"".join(each.SerializeToString() for each in receiver.exports)


def test_the_last_spans_go_out_at_shutdown_over_grpc(start, upstream):
    trace, headers = new_trace()
    with over_grpc(receiver := Receiver()) as env:
        env |= {"OTEL_SERVICE_NAME": "support-gate", "OTEL_BSP_SCHEDULE_DELAY": "3600000"}
        sidecar = start(configuration(upstream.url), env=env)
        sidecar.post(CHAT, prompt(), headers)
        sidecar.finish()
    assert [each.service for each in receiver.spans(trace, 2)] == ["support-gate"] * 2


def test_a_receiver_that_is_down_holds_up_neither_calls_nor_the_end(start, upstream):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer made-up-secret",
    }
    sidecar = start(configuration(upstream.url), env=env)
    assert sidecar.post(CHAT, prompt()).status == 200
    sidecar.finish()
    assert (sidecar.process.returncode, "name=value" in sidecar.log, "made-up" in sidecar.log) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("endpoint", endpoints.ENDPOINTS.values(), ids=endpoints.ENDPOINTS)
def test_without_spans_an_approved_call_still_carries_its_callers_traceparent(sidecar, upstream, endpoint):
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    _, headers = new_trace()
    endpoint.call(sidecar, "pay", {}, headers)
    endpoints.decide(sidecar, endpoints.pending(sidecar, headers["X-Sidegate-User"])["id"])
    eventually(lambda: endpoint.call(sidecar, "pay", {}, headers).data)
    (execution,) = filter(endpoints.is_execution, upstream.received)
    assert execution.headers["traceparent"] == headers["traceparent"]


@pytest.mark.parametrize(
    ("environ", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
    ],
)
def test_the_standard_variables_turn_it_off(caplog, environ, warning):
    assert tracer.from_environment({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"} | environ) is None
    assert [warning in each for each in caplog.messages] == [True] * bool(warning)
