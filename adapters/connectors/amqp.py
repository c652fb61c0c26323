"""Publishes a call's arguments to an AMQP 0-9-1 broker, and waits for its confirmation.

A connection carries one message at a time. A broker reports most errors by closing the channel, and on a
shared one nobody could tell whose message it had refused.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiormq
from aiormq import exceptions
from aiormq.abc import AbstractChannel

from adapters import json_text
from adapters.connectors.cleanups import Cleanups
from adapters.connectors.contract import POOL_SIZES, Broken, Invocation, Operation, Rejected
from adapters.json_text import JsonObject

MAX_CONNECTIONS = POOL_SIZES["amqp"]
_MAX_ID_BYTES = 255
_PERSISTENT = 2


class Amqp:
    """The connector to one broker, with a small pool of connections."""

    def __init__(self, url: str, connect_timeout: float) -> None:
        self._url = url
        self._connect_timeout = connect_timeout
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: list[AbstractChannel] = []
        self._cleanups = Cleanups(connect_timeout)

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> JsonObject:
        message_id = attempt.idempotency_key or attempt.request_id
        if len(message_id.encode()) > _MAX_ID_BYTES:
            raise Rejected(f"The idempotency key is longer than {_MAX_ID_BYTES} bytes.", is_callers=True)
        body = json_text.dump(arguments)
        properties = aiormq.spec.Basic.Properties(
            content_type="application/json", delivery_mode=_PERSISTENT, message_id=message_id
        )
        async with self._slots:
            channel = await self._live_channel()
            try:
                attempt.sending()
                with _broken("closed the connection"):
                    await _publish(channel, operation, body, properties)
            except BaseException:
                self._cleanups.start(channel.connection.close())
                raise
            self._idle.append(channel)
        return {"message_id": message_id}

    async def close(self) -> None:
        while self._idle:
            self._cleanups.start(self._idle.pop().connection.close())
        await self._cleanups.finish()

    async def _live_channel(self) -> AbstractChannel:
        with _broken("could not be reached"):
            async with asyncio.timeout(self._connect_timeout):
                while self._idle:
                    with suppress(Broken), _broken("closed the connection"):
                        return await self._probed(self._idle.pop())
                return await self._new_channel()

    async def _probed(self, channel: AbstractChannel) -> AbstractChannel:
        """Returns the channel once it has proved alive.

        An idle connection can die unnoticed, and a publish that found that out would have an unknown outcome.
        """
        try:
            await channel.basic_qos(prefetch_count=0)  # A round trip that changes nothing.
        except BaseException:
            self._cleanups.start(channel.connection.close())
            raise
        return channel

    async def _new_channel(self) -> AbstractChannel:
        connection = aiormq.Connection(self._url)
        try:
            await connection.connect()
            return await connection.channel(publisher_confirms=True, on_return_raises=True)
        except BaseException:
            self._cleanups.start(connection.close())
            raise


async def _publish(
    channel: AbstractChannel, operation: Operation, body: bytes, properties: aiormq.spec.Basic.Properties
) -> None:
    try:
        await channel.basic_publish(
            body,
            exchange=operation.exchange,
            routing_key=operation.routing_key,
            properties=properties,
            mandatory=True,
        )
    except exceptions.PublishError:
        raise Rejected("No queue is bound to the tool's exchange and routing key.") from None
    except exceptions.DeliveryError:
        # The default exchange leads to one queue. Behind another, some queues may have taken it.
        if operation.exchange:
            raise Broken("did not confirm that every queue took the message") from None
        raise Rejected("The queue did not take the message; it may be full.", is_transient=True) from None
    # The broker's own words name the user and the virtual host, which are parts of the URL.
    except exceptions.ChannelNotFoundEntity:
        raise Rejected("The broker has no exchange of the tool's name.") from None
    except exceptions.ChannelAccessRefused:
        raise Rejected("The broker does not allow this account to publish to the exchange.") from None
    except exceptions.ChannelPreconditionFailed:
        raise Rejected("The broker refused the message; it may be too large.", is_callers=True) from None


@contextmanager
def _broken(what_happened: str) -> Iterator[None]:
    """Turns the driver's errors into `Broken`, and lets only a real cancellation through.

    When a connection ends, aiormq raises anything from a bare Exception to a CancelledError.
    """
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        yield
    except (Broken, Rejected):
        raise
    except (Exception, asyncio.CancelledError) as error:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError from None
        if isinstance(error, exceptions.ProbableAuthenticationError | exceptions.AuthenticationError):
            raise Broken("refused the credentials") from None
        raise Broken(what_happened) from None
