"""Serves a WebSocket on which the provider keeps the conversation, and may respond without being asked.

Whatever has text waits for its guards, in order. Sound waits for none of that, in either direction.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from weakref import WeakSet

from adapters import json_text
from adapters.errors import TooLarge, Unreadable
from adapters.formats.contract import Usage
from adapters.formats.sockets import CallerMessage, Conversation, Delivery, Turn, messages_in, write_nothing
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.inbound import Inbound
from proxy.errors import ProxyError
from proxy.forwarding.models.response_filter import announce_stored_ids
from proxy.forwarding.websockets import incurred
from proxy.forwarding.websockets.exchange import PATIENCE, Progressing, SocketDownstream
from proxy.forwarding.websockets.upstream import UpstreamSocket
from proxy.http.websocket import Closed, WebSocket
from proxy.ingress.children import child_of
from proxy.ingress.websocket.session import Session
from proxy.ingress.websocket.turns import TurnIngress
from proxy.threads.offload import run_in_thread
from proxy.upstream.client import UpstreamError

MAX_TURNS = 64
"""The most responses and transcripts that one session has under way."""
MAX_NAMES = 4096
_LAST_MESSAGES_TIMEOUT = 1.0


class ConversationSession(Session):
    def __init__(self, flow: Flow, caller: WebSocket, upstream: UpstreamSocket, state: Conversation) -> None:
        super().__init__(flow, caller, upstream)
        self.state = state
        self.resumed = self.attempt.request.summary.stored
        """The id of the earlier session that the handshake has named, if it has."""
        self.latest = flow
        """The last flow that read the conversation. Its permit and its placeholders hold between turns."""
        self.names: Mapping[str, str] = {}
        """The values that the analyzer has found in the session, which may recur without their context."""
        self._queue: asyncio.Queue[CallerMessage] = asyncio.Queue()
        self._queue_progress = Progressing()
        self._barriers = 0
        """The number of queued messages that sound must not overtake."""
        self._turns: dict[Turn, TurnIngress] = {}
        self._known: WeakSet[Turn] = WeakSet()
        self._uncharged: dict[Turn, TurnIngress] = {}
        """The turns that the provider has started, and that nothing has charged for yet."""

    async def run(self) -> None:
        self.spawn(self._send_in_order())
        await super().run()

    @property
    def expects_nothing(self) -> bool:
        return not self.backlog and all(each.is_open_ended for each in self._turns)

    # From the caller

    async def from_caller(self, data: bytes) -> None:
        try:
            message = self.state.from_caller(data)
        except Unreadable as fault:
            message = CallerMessage(data, partial(_raise, fault))
        if message.is_sound and not self._barriers:
            await self._send_upstream(data)
        else:
            self._enqueue(message)
            await self._queue_progress.wait()

    def _enqueue(self, message: CallerMessage) -> None:
        self._barriers += message.bears_on_sound
        self.backlog.add(len(message.data))
        self._queue_progress.note_work()
        self._queue.put_nowait(message)

    async def _send_upstream(self, data: bytes) -> None:
        with suppress(Closed):  # The upstream's reader ends the session.
            await self.upstream.send(data)

    async def _send_in_order(self) -> None:
        while True:
            if self._queue.empty():
                self._queue_progress.note_caught_up()
            message = await self._queue.get()
            try:
                if message.prepare is None:
                    await self._send_upstream(message.data)
                else:
                    await asyncio.shield(self._start(message.prepare()).sent)
            except Unreadable as fault:
                await asyncio.shield(self._start(self._empty_turn(message.reference), fault).sent)
            self._barriers -= message.bears_on_sound
            self.backlog.remove(len(message.data))

    async def before_hang_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_MESSAGES_TIMEOUT):
                await self.backlog.wait_until_empty()

    # Turns

    def _empty_turn(self, reference: str = "") -> Turn:
        return Turn(self.state.response_format, {}, write_nothing, reference=reference)

    def _inbound(self, ingress: TurnIngress) -> Inbound:
        route, turn = self.flow.route, ingress.turn
        params = route.api[1]._replace(model="", layout=route.api[1].layout._replace(query=""))
        target, body = route.target._replace(query=""), json_text.dump(turn.document)
        return child_of(
            self.flow, ingress, (turn.format, params), target, body, is_nested=not turn.is_request
        )

    def _start(self, turn: Turn, fault: Unreadable | None = None) -> TurnIngress:
        if len(self._turns) >= MAX_TURNS and not fault:
            raise TooLarge(f"the session has {MAX_TURNS} responses under way")
        self._known.add(turn)
        self._turns[turn] = ingress = TurnIngress(self, turn, fault)
        if turn.is_under_way and not turn.is_aside:
            self._uncharged[turn] = ingress
        inbound, turn.document = self._inbound(ingress), {}
        self.spawn(self._serve(ingress, inbound))
        return ingress

    async def _serve(self, ingress: TurnIngress, inbound: Inbound) -> None:
        turn = ingress.turn
        if turn.is_request:
            await self._wait_for_ended_turns(ingress)
        flow = await self.run_child(inbound, SocketDownstream(partial(self._show_events, turn)))
        if flow.facts.names:
            self.names = dict(islice({**flow.facts.names, **self.names}.items(), MAX_NAMES))
        if flow.error:
            await ingress.stop()
            await self._report(flow, turn)
        await self._charge_if_owed(turn)
        await ingress.finish()
        del self._turns[turn]
        self.state.forget(turn)

    async def _wait_for_ended_turns(self, ingress: TurnIngress) -> None:
        """Lets the responses before this one settle, so that a session does not fill its own bulkhead."""
        earlier = takewhile(lambda each: each is not ingress, self._turns.values())
        if ending := [each.finished for each in earlier if each.turn.is_request and each.stop_lingering()]:
            await asyncio.wait(ending, timeout=PATIENCE)

    async def _charge_if_owed(self, turn: Turn) -> None:
        """Charges for a turn that the provider started, and that was refused before it had a permit."""
        if (ingress := self._uncharged.get(turn)) and not ingress.is_charged:
            await ingress.stop()
            usage = await incurred.reported_usage(self.flow, ingress.exchange, turn.format)
            ingress.is_charged = True
            await self._charge(usage)
        self._uncharged.pop(turn, None)

    async def _charge(self, usage: Usage | None) -> None:
        if isinstance(attempt := self.latest.attempt, ModelAttempt) and attempt.request.summary.models:
            inbound = self._inbound(TurnIngress(self, self._empty_turn()))
            await incurred.charge_apart(self.latest, inbound, self.state.response_format, usage)

    async def _report(self, flow: Flow, turn: Turn) -> None:
        """Tells the caller of a turn's error, and ends the session if it would only repeat the error."""
        error = flow.error
        assert error is not None
        if self.has_upstream_closed and self.state.ends_on_error:
            return  # The upstream's own closing says more.
        if self.flow.stopped_by:
            return  # The session reports that, once.
        for message in self.state.errors(error, flow.id, turn):
            await self.send_to_caller(message)
        was_sent = flow.attempt is not None and flow.attempt.progress.is_sent
        # Nobody asked for such a turn, so nobody would stop asking, and the provider bills each.
        is_lasting = (turn.is_under_way or turn.is_review) and not (was_sent or error.retryable)
        is_full = error.code == "TOO_LARGE"
        if is_lasting or is_full or self.state.ends_on_error or error.code == "UNAUTHENTICATED":
            self.fail(error)

    async def report_stop(self, error: ProxyError) -> None:
        turn = next((each for each in self._turns if not each.is_aside), None) or self._empty_turn()
        for message in self.state.errors(error, self.flow.id, turn):
            await self.send_to_caller(message)

    async def on_reload(self) -> None:
        """Authorizes the session anew, since one that only listens would otherwise never be asked."""
        if self.state.review() is not None:
            self._enqueue(CallerMessage(b"", self._review))
            await self.backlog.wait_until_empty()

    def _review(self) -> Turn:
        turn = self.state.review()
        assert turn is not None
        turn.is_review = True
        return turn

    async def after_children(self) -> None:
        for turn in list(self._uncharged):
            await self._charge_if_owed(turn)
        if self.state.owes_usage():
            await self._charge(None)

    # From the upstream

    async def from_upstream(self, data: bytes) -> None:
        for delivery in self.state.from_provider(data):
            if (turn := delivery.turn) is None or (delivery.way == "late" and not self._takes_more(turn)):
                if delivery.usage:
                    await self._charge(delivery.usage)
                await self._show_loose(delivery)
                continue
            if turn not in self._known and not self.has_ended:
                self._start(turn)
            if ingress := self._turns.get(turn):
                await ingress.take(delivery)
        for message in self.state.own_input():
            self._enqueue(message)

    def _takes_more(self, turn: Turn) -> bool:
        return turn in self._turns and not self._turns[turn].exchange.has_ended

    async def _show_loose(self, delivery: Delivery) -> None:
        data, flow = delivery.data, self.latest
        if delivery.way != "direct":
            flow.facts.names = {**flow.facts.names, **self.names}
            guard, attempt = self.loose_guard(flow)
            data = await run_in_thread(len(data), partial(self.state.filter_loose, data, guard))
            data = flow.scrubber.without_secrets(data)
            if attempt.stored_ids:
                try:
                    await announce_stored_ids(flow, attempt)
                except ProxyError:  # Nobody could use an id that has no owner.
                    return
        if data:
            await self.show(data, None)

    def cut_responses(self) -> None:
        for ingress in self._turns.values():
            ingress.cut(UpstreamError("closed the WebSocket before its answer was complete"))

    # To the caller

    async def _show_events(self, turn: Turn, events: bytes) -> None:
        for message in messages_in(events):
            await self.show(message, turn)

    async def show(self, data: bytes, turn: Turn | None) -> None:
        """Sends the caller a message that has passed its guards."""
        for_caller, for_provider = self.state.to_caller(data, turn)
        for own in for_provider:
            self._enqueue(own)
        for message in for_caller:
            await self.send_to_caller(message)


def _raise(fault: Unreadable) -> Turn:
    raise fault
