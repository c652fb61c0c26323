"""What both brokers do alike, and then what each does of its own."""

import asyncio
import uuid

import aiormq
import pytest
import redis.asyncio

from adapters.connectors.contract import Broken, Operation, Rejected
from tests.adapters.connectors.calling import Caller, cancel, relayed, until
from tests.support import servers
from tests.support.programs import free_port

pytestmark = pytest.mark.anyio


class AmqpQueue:
    def __init__(self, server, channel, name):
        self.server, self.channel, self.name = server, channel, name
        self.operation = Operation(routing_key=name)

    async def messages(self):
        found = []
        while (message := await self.channel.basic_get(self.name, no_ack=True)).body:
            found.append((message.header.properties.message_id, message.body.decode()))
        return found

    async def count(self):
        return (await self.channel.queue_declare(self.name, passive=True)).message_count


class RedisStream:
    def __init__(self, server, client, name):
        self.server, self.client, self.name = server, client, name
        self.operation = Operation(stream=name)

    async def messages(self):
        return [(fields["message_id"], fields["body"]) for _, fields in await self.client.xrange(self.name)]

    async def count(self):
        return await self.client.xlen(self.name)


@pytest.fixture(scope="module")
def rabbitmq():
    with servers.rabbitmq() as running:
        yield running


@pytest.fixture(scope="module")
def redis_server():
    with servers.redis_server() as running:
        yield running


@pytest.fixture
async def amqp(rabbitmq):
    async with aiormq.Connection(rabbitmq.url) as connection:
        queue = AmqpQueue(rabbitmq, await connection.channel(), uuid.uuid4().hex)
        await queue.channel.queue_declare(queue.name, durable=True)
        yield queue


@pytest.fixture
async def stream(redis_server):
    async with redis.asyncio.from_url(redis_server.url, decode_responses=True) as client:
        yield RedisStream(redis_server, client, uuid.uuid4().hex)


@pytest.fixture(params=["amqp", "stream"])
def queue(request, anyio_backend):
    return request.getfixturevalue(request.param)


async def test_the_message_is_the_arguments_under_the_key_or_the_request_id(queue):
    body = '{"note":"茶","total":19.90,"id":123456789012345678901234}'
    async with Caller("queue", queue.server.url) as caller:
        assert (await caller.call(queue.operation, body, key="key-1"))["message_id"] == "key-1"
        assert (await caller.call(queue.operation))["message_id"] == "request-1"
    assert await queue.messages() == [("key-1", body), ("request-1", "{}")]
    assert caller.sent == 2


async def test_concurrent_calls_share_a_few_connections(queue):
    keys = [f"{number:02}" for number in range(50)]
    async with relayed(queue.server) as relay, Caller("queue", relay.url) as caller:
        await asyncio.gather(*(caller.call(queue.operation, key=key) for key in keys))
    assert sorted(key for key, _ in await queue.messages()) == keys
    assert relay.connections <= 8


async def test_a_connection_that_died_while_idle_is_replaced_before_sending(queue):
    async with relayed(queue.server) as relay, Caller("queue", relay.url) as caller:
        await caller.call(queue.operation)
        relay.forget_connections()
        await caller.call(queue.operation)
    assert (caller.sent, await queue.count(), relay.connections) == (2, 2, 2)


async def test_a_lost_response_is_broken_and_is_not_sent_again(queue):
    async with relayed(queue.server) as relay, Caller("queue", relay.url) as caller:
        caller.on_sending = relay.lose_replies
        with pytest.raises(Broken, match="closed the connection"):
            await caller.call(queue.operation, key="lost")
        caller.on_sending = lambda: None
        await caller.call(queue.operation, key="next")
    assert [key for key, _ in await queue.messages()] == ["lost", "next"]


async def test_a_call_to_a_silent_broker_can_be_cancelled_and_its_connection_is_not_reused(queue):
    async with relayed(queue.server) as relay, Caller("queue", relay.url) as caller:
        caller.on_sending = relay.withhold_replies
        call = asyncio.create_task(caller.call(queue.operation, key="cancelled"))
        await relay.withheld.wait()
        await cancel(call)
        caller.on_sending = lambda: None
        await caller.call(queue.operation, key="next")
    assert [key for key, _ in await queue.messages()] == ["cancelled", "next"]


async def test_a_call_cancelled_at_any_step_publishes_nothing_unsent(queue):
    unsent = set()
    async with Caller("queue", queue.server.url) as caller:
        for steps in range(60):
            if steps % 2:  # So that calls are cut on warm connections as well as on new ones.
                await caller.call(queue.operation)
            sent = caller.sent
            call = asyncio.create_task(caller.call(queue.operation, key=str(steps)))
            for _ in range(steps):
                await asyncio.sleep(0)
            was_running = call.cancel()
            await asyncio.wait([call])
            assert call.cancelled() == was_running
            if caller.sent == sent:
                unsent.add(str(steps))
    assert unsent
    assert unsent.isdisjoint(key for key, _ in await queue.messages())


async def test_failing_to_connect_is_unsent_and_quotes_nothing_of_the_url(queue, caplog):
    url = queue.server.url
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0) as silent:
        held = []
        for wrong, seconds, message in [
            (url.replace(servers.PASSWORD, "wrong"), 30, "refused the credentials"),
            (url.replace(f":{queue.server.port}/", f":{free_port()}/"), 30, "could not be reached"),
            (
                url.replace(f":{queue.server.port}/", f":{silent.sockets[0].getsockname()[1]}/"),
                0.1,
                "could not be reached",
            ),
        ]:
            async with Caller("queue", wrong, connect_timeout=seconds) as caller:
                with pytest.raises(Broken, match=f"^{message}$"):
                    await caller.call(queue.operation)
            assert caller.sent == 0
        for writer in held:
            writer.close()
    assert servers.PASSWORD not in caplog.text


async def test_an_amqp_message_is_persistent_json_and_goes_through_the_exchange(amqp):
    await amqp.channel.queue_bind(amqp.name, "amq.topic", "order.*")
    async with Caller("queue", amqp.server.url) as caller:
        await caller.call(Operation(exchange="amq.topic", routing_key="order.paid"))
    properties = (await amqp.channel.basic_get(amqp.name, no_ack=True)).header.properties
    assert (properties.delivery_mode, properties.content_type) == (2, "application/json")


async def test_an_amqp_refusal_belongs_to_its_own_call_alone(amqp):
    calls = [
        (amqp.operation, {}, None),
        (Operation(routing_key="absent"), {}, "No queue"),
        (Operation(exchange="absent"), {}, "no exchange"),
        (amqp.operation, {"text": "x" * (1 << 20)}, "too large"),
    ] * 3
    async with Caller("queue", amqp.server.url) as caller:
        outcomes = await asyncio.gather(*(caller.call(*each[:2]) for each in calls), return_exceptions=True)
    for (_, _, message), outcome in zip(calls, outcomes, strict=True):
        if message:
            assert isinstance(outcome, Rejected)
            assert message in str(outcome)
        else:
            assert outcome == {"message_id": "request-1"}
    assert await amqp.count() == 3


async def test_a_full_amqp_queue_is_transient_only_when_no_other_can_have_the_message(amqp):
    limits = {"x-max-length": 0, "x-overflow": "reject-publish"}
    await amqp.channel.queue_declare("full", durable=True, arguments=limits)
    for name in ("full", amqp.name):
        await amqp.channel.queue_bind(name, "amq.fanout")
    async with Caller("queue", amqp.server.url) as caller:
        with pytest.raises(Rejected) as caught:
            await caller.call(Operation(routing_key="full"))
        assert caught.value.is_transient
        with pytest.raises(Broken, match="every queue"):
            await caller.call(Operation(exchange="amq.fanout"))
    await until(amqp.count)


async def test_a_key_too_long_for_amqp_is_refused_unsent(amqp):
    async with Caller("queue", amqp.server.url) as caller:
        with pytest.raises(Rejected) as caught:
            await caller.call(amqp.operation, key="k" * 256)
    assert (caught.value.is_callers, caller.sent) == (True, 0)


async def test_a_redis_account_needs_only_xadd_and_gets_the_entrys_id(stream):
    await stream.client.execute_command("ACL", "SETUSER", "writer", "on", ">word", f"~{stream.name}", "+xadd")
    async with Caller("queue", f"redis://writer:word@127.0.0.1:{stream.server.port}") as caller:
        result = await caller.call(stream.operation)
        with pytest.raises(Rejected, match="does not allow"):
            await caller.call(Operation(stream="another"))
    [(entry_id, _)] = await stream.client.xrange(stream.name)
    assert result == {"message_id": "request-1", "entry_id": entry_id}


async def test_redis_refusals_say_whether_waiting_helps(stream):
    await stream.client.set("text", "not a stream")
    async with Caller("queue", stream.server.url) as caller:
        with pytest.raises(Rejected, match="WRONGTYPE") as wrong_type:
            await caller.call(Operation(stream="text"))
        await stream.client.config_set("maxmemory", 1)
        try:
            with pytest.raises(Rejected) as full:
                await caller.call(stream.operation)
        finally:
            await stream.client.config_set("maxmemory", 0)
    assert (wrong_type.value.is_transient, full.value.is_transient) == (False, True)
