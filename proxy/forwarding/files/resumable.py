"""Uploads a file in the chunks of a resumable session.

The provider's upload URL takes bytes from anybody, so the caller gets one that leads back here. The chunks of
a file that is not text flow through. Those of a text are held on disk until the last has come.
"""

import time
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.resources import resumable
from adapters.formats.resources.file_text import charset_of
from adapters.formats.resources.resumable import Chunk
from proxy.core.own_url import own_url
from proxy.forwarding import resources
from proxy.forwarding.files import sessions, streams
from proxy.forwarding.files.calls import UPLOAD, Call
from proxy.forwarding.files.content import Content
from proxy.forwarding.files.exchange import Reply, Sender, Unsuccessful
from proxy.forwarding.files.parts import is_final
from proxy.forwarding.files.sessions import Session
from proxy.forwarding.files.spool import HeldUpload, Spool, at_the_end
from proxy.forwarding.files.streams import Chunks
from proxy.http.target import Target
from proxy.storage.resource_store import Resource
from proxy.upstream.client import Upload

_FLOWS, _USED = "flows", "used"
_NAME = "filename"
_WHOLE = Chunk(frozenset({"upload", "finalize"}), 0)


class StartSession(Call):
    """Starts the session at the provider, and hands out a ticket in place of its URL."""

    async def read(self) -> None:
        await super().read()
        flow, request = self.flow, self.request
        self._start = start = resumable.read_start(
            flow.inbound.headers, flow.route.target.query, request.document
        )
        streams.require_size(flow, start.size or 0)
        self.describe(start.filename, start.media_type, "", start.size)
        taken = await resources.look_up(flow, [start.chosen_id] if start.chosen_id else [])
        if not all(
            resources.is_own(flow, each) and each.upstream == request.upstream.name for each in taken.values()
        ):
            raise resources.not_owner()
        request.texts = {_NAME: start.filename}

    async def read_source(self) -> bytes:
        return resumable.in_double_quotes(await super().read_source())

    async def prepare(self) -> None:
        await super().prepare()
        await resources.require_room(self.flow, self.request.upstream, UPLOAD)

    async def send(self, sender: Sender) -> web.StreamResponse:
        flow, request, start, target = self.flow, self.request, self._start, sender.target()
        given = flow.route.headers
        own = {
            name.title(): value
            for name, value in given.end_to_end.items()
            if resumable.is_protocol_header(name)
        }
        own |= {resumable.FILE_NAME: request.texts[_NAME]} if start.filename else {}
        reply, chunk_target = await _start(sender, target, own, self.body)
        if chunk_target:
            ticket, mount = sessions.new_ticket(), flow.route.upstream
            assert mount is not None
            session = Session(
                f"/{mount.name}{flow.route.target.path}",
                time.time() + sessions.VALID_FOR,
                given.ours,
                list(map(list, given.api_keys)),
                chunk_target,
                target,
                own,
                request.document,
                *start[:3],
            )
            await self.record_new(sessions.id_of(ticket), UPLOAD, 0, sessions.sealed(ticket, session))
            url = f"{own_url(flow)}{sessions.path_of(flow)}?{resumable.session_query(ticket)}"
            reply.headers.update({resumable.URL: url, resumable.CONTROL_URL: url})
        return await sender.respond(reply)


async def _start(sender: Sender, target: str, headers: dict[str, str], body: bytes) -> tuple[Reply, str]:
    """Starts a session, and returns the reply with the target of the session's chunks.

    They go to the configured upstream, even where a gateway passes on the URL of the provider behind it.
    """
    sent = _with_only(sender.headers(), headers)
    sent["Content-Type"] = "application/json"
    exchange = await sender.send("POST", target, sent, body)
    url, upstream = urlsplit(exchange.headers.get(resumable.URL, "")), sender.attempt.server
    reply, destination = await sender.reply_of(exchange), upstream.handle.destination
    if not url.path:
        return reply, ""
    assert upstream.server is not None
    path = url.path if url.netloc in ("", destination.host) else target.partition("?")[0]
    return reply, str(Target(path, url.query).without(upstream.server.provider.key_parameter)[0])


def _with_only(headers: CIMultiDict[str], of_protocol: dict[str, str]) -> CIMultiDict[str]:
    """Returns the headers with exactly these of the upload's protocol, which are the ones that were read."""
    kept = CIMultiDict(
        (name, value) for name, value in headers.items() if not resumable.is_protocol_header(name)
    )
    kept.update(of_protocol)
    return kept


class SendChunk(Call):
    """Takes one request of a session: a chunk, its end, a query, or a cancellation."""

    _flowing: Chunks | None = None
    _part: Spool | None = None

    async def read(self) -> None:
        flow, self._chunk = self.flow, resumable.read_chunk(self.flow.inbound.headers)
        self._record, self._session = await self._find_session()
        session, offset = self._session, self._chunk.offset
        self.describe(session.filename, session.media_type, "", session.size)
        flow.facts.taint |= resources.taint_in(self._record)
        self._held = HeldUpload(flow, self._record.id)
        sizes = await self._held.sizes()
        self._received = sum(sizes.values())
        if not self._chunk.has_data:
            self.is_local = bool(sizes) and "query" in self._chunk.commands
            return
        offset = self._received if offset is None else offset
        head, chunks = await streams.with_head(streams.request_chunks(flow, offset))
        if head and "upload" not in self._chunk.commands:
            raise Malformed("only the command 'upload' may carry data")
        if offset or sizes or self._chunk.offset is None:
            flows = self._record.details.get(_FLOWS) and not sizes
        else:
            flows = charset_of(head, session.media_type, session.filename) is None
        if flows:
            self._flowing, self.file["inspected"] = chunks, False
        else:
            await self._hold(chunks, offset, sizes)

    async def _find_session(self) -> tuple[Resource, Session]:
        flow, upstream = self.flow, self.request.upstream
        if (found := await sessions.find(flow)) and resources.is_own(flow, found[0]):
            return found
        if found or upstream.settings.unknown_ids == "refuse" or self._chunk != _WHOLE:
            raise resources.not_owner()
        # The session was started by other means. Its one chunk is the whole file, and so can be inspected.
        return resources.of_caller(flow, upstream, "", UPLOAD), Session(
            "", 0, {}, [], "", "", {}, {}, "", "", None
        )

    async def _hold(self, chunks: Chunks, offset: int, sizes: dict[str, int]) -> None:
        """Spools the chunk after those that are held. One that is sent again replaces its first copy."""
        earlier = sorted((each for each in sizes if int(each) < offset), key=int)
        if sum(sizes[each] for each in earlier) != offset or any(int(each) > offset for each in sizes):
            raise Malformed(f"this sidecar holds {self._received} bytes of the upload, so go on from there")
        self.is_local = not self._chunk.is_last
        self._offset, self._part = offset, self._held.new_part() if self.is_local else Spool(self.flow)
        async for chunk in chunks:
            await self._part.write(chunk)
        self._received, session, last = offset + self._part.size, self._session, self._part
        if self.is_local:
            return
        if session.size not in (None, self._received):
            raise Malformed(
                f"the chunks do not add up to the {session.size} bytes that the upload began with"
            )

        def whole() -> Chunks:
            return streams.joined(self._held.chunks(earlier), last.chunks())

        purpose = "" if self.request.format.parent else None
        self.take(await Content.of(whole, self._received, session.media_type, session.filename, purpose))
        at_the_end(lambda: self._held.drop() if is_final(self.flow.error) else None)

    @property
    def makes_a_resource(self) -> bool:
        return super().makes_a_resource and not self.is_local and self._chunk.commands != {"cancel"}

    async def answer(self) -> web.Response:
        if self._part:
            await self._part.hold_as(str(self._offset))
        headers = {"X-Sidegate-Request-Id": self.flow.id, **resumable.progress_headers(self._received)}
        return web.Response(headers=headers)

    async def send(self, sender: Sender) -> web.StreamResponse:
        flow, chunk, content = self.flow, self._chunk, self.content
        body: bytes | Upload = b""
        target = self._session.target or sender.target()
        if content:
            chunk, body = _WHOLE, Upload(content.size, content.chunks())
            target = await self._target_for(sender, content) or target
        elif self._flowing:
            body = Upload(streams.request_length(flow), self._flowing)
            if not self._record.details.get(_FLOWS):
                await flow.plan.resources.note(self._record, {_FLOWS: True})
        reply = await _send_chunk(sender, target, chunk, body)
        is_over = chunk.is_last or "cancel" in chunk.commands
        # A question gets the file too, if the answer to the last chunk was lost.
        if chunk.is_last or ("query" in chunk.commands and reply.document):
            await self.record(reply)
        if is_over and self._record.id:
            await self.forget(self._record)
        return await sender.respond(reply)

    async def _target_for(self, sender: Sender, content: Content) -> str:
        """Returns the target of a new session, if the first was started for other bytes or has had some."""
        session, record = self._session, self._record
        if not session.target:
            return ""
        is_unused = await self.flow.plan.resources.note_once(record, _USED) and not record.details.get(_FLOWS)
        body = (
            resumable.resized(session.start_body, content.size) if content.is_changed else session.start_body
        )
        if is_unused and session.size in (None, content.size) and body == session.start_body:
            return ""
        with suppress(Unsuccessful):  # An earlier try has cancelled it, or else it expires by itself.
            await _send_chunk(sender, session.target, Chunk(frozenset({"cancel"}), None), b"")
        headers = CIMultiDict(session.start_headers)
        headers[resumable.LENGTH] = str(content.size)
        target = (await _start(sender, session.start_target, dict(headers), json_text.dump(body)))[1]
        if not target:
            raise Malformed("it has no upload URL")
        return target


async def _send_chunk(sender: Sender, target: str, chunk: Chunk, body: bytes | Upload) -> Reply:
    headers = _with_only(sender.headers(), resumable.chunk_headers(chunk))
    return await sender.reply_of(await sender.send("POST", target, headers, body))
