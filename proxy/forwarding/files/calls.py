"""One operation on a resource, whose request and response are JSON. The other kinds of call extend it."""

import re
import time
from functools import partial

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.key_masking import masked
from proxy.core.request import ResourceRequest
from proxy.forwarding import resources
from proxy.forwarding.batches import stored_files
from proxy.forwarding.files.content import Content
from proxy.forwarding.files.exchange import Reply, Sender, required_id
from proxy.forwarding.files.spool import HeldUpload
from proxy.http import downstream
from proxy.storage.resource_store import Resource
from proxy.threads.offload import REWRITING_SPEEDUP, run_in_thread

FILE, UPLOAD = "file", "upload"
UPLOADED = "uploaded"
"""The detail of a file that its owner sent, as opposed to one that a model wrote."""
_PURPOSE = re.compile(r"[a-z0-9_-]{0,64}")
_LONGEST_FACT = 256


class Call:
    """Reads one request, and sends it once policy has allowed it. `named` is the record of its path's id."""

    content: Content | None = None
    is_local = False
    """Whether Sidegate answers by itself, as it does for a part that it holds back."""

    def __init__(self, flow: Flow, request: ResourceRequest, named: Resource | None) -> None:
        self.flow, self.request, self.named = flow, request, named
        self.file: JsonObject = {}
        """What policy is told of the file that is uploaded."""

    async def read(self) -> None:
        """Reads as much of the body as policy must know."""
        flow, request, source = self.flow, self.request, await self.read_source()
        if source.strip() in (b"", b"null"):
            return
        parse = partial(json_text.parse_object, source)
        request.body, request.document = source, await run_in_thread(len(source) // REWRITING_SPEEDUP, parse)
        if request.document and flow.inbound.method in ("GET", "DELETE"):
            raise Malformed("this endpoint takes no body")

    async def read_source(self) -> bytes:
        """Returns the JSON that is inspected, and is sent unless a guard edits it."""
        body = await downstream.read_body(self.flow.downstream.http, self.flow.plan.bounds.body)
        return masked(self.flow, self.flow.decoded(body, self.flow.inbound.headers))

    def describe(self, name: str, media_type: str, purpose: str, size: int | None) -> None:
        """Notes the facts about the file that are known by now."""
        if not _PURPOSE.fullmatch(purpose):
            raise Malformed("'purpose' must be one word in lower case")
        texts = {"name": name, "media_type": media_type.partition(";")[0].strip().lower(), "purpose": purpose}
        self.file |= {key: text[-_LONGEST_FACT:] for key, text in texts.items() if text}
        self.file |= {} if size is None else {"bytes": size}

    def take(self, content: Content) -> None:
        """Takes the whole file, for the guards to read."""
        self.content = content
        self.request.text = content if content.is_text else None
        self.file |= {"bytes": content.size, "inspected": content.is_text or content.is_batch}

    @property
    def makes_a_resource(self) -> bool:
        return self.request.format.operation in ("create", "upload") and not self.request.format.parent

    async def prepare(self) -> None:
        """Does what must precede sending, now that the guards have said what they want changed."""
        flow, request, wire = self.flow, self.request, self.request.format
        if self.makes_a_resource:
            await resources.require_room(flow, request.upstream, wire.kind)
        if wire.operation == "delete" and wire.kind == FILE:
            await stored_files.before_delete(flow, request.path.stored_id)
        if self.content:
            await self.content.rewrite(flow)

    @property
    def body(self) -> bytes:
        return json_text.dump(self.request.document) if self.request.is_edited else self.request.body

    async def send(self, sender: Sender) -> web.StreamResponse:
        reply = await sender.ask(self.flow.inbound.method, sender.target(), self.body)
        await self.record(reply)
        return await sender.respond(reply)

    async def record(self, reply: Reply) -> None:
        """Brings the records in line with what the upstream has done, before the caller learns of it."""
        flow, wire, named = self.flow, self.request.format, self.named
        made = wire.made_in(reply.document)
        if extension := flow.attempt.extension if flow.attempt else None:
            extension.tokens = wire.tokens_in(made) or extension.tokens
        if named and wire.asked_lifetime(self.request.document):
            named = resources.once_extended(named, extension)
        if self.makes_a_resource:
            made_id = required_id(wire.id_in(made))
            await self.record_new(made_id, wire.kind, wire.lifetime_of(made, time.time()), {UPLOADED: True})
        elif named is None or wire.is_read:
            return
        elif wire.operation in ("delete", "cancel"):
            is_gone = reply.document.get("deleted") is not False if wire.operation == "delete" else False
            if not wire.parent and (is_gone or wire.kind == UPLOAD):
                await self.forget(named)
        elif wire.parent:  # A store is as tainted as what is put into it.
            if taint := resources.taint_details(flow.facts.taint):
                await flow.plan.resources.note(named, taint)
            await self._announce(named.id)
        elif wire.lifetime is None and (lifetime := wire.lifetime_of(made, time.time())) is not None:
            await resources.record(
                flow,
                self.request.upstream,
                *named[:2],
                details=named.details,
                lifetime=lifetime,
                like=named,
                is_new=True,
            )

    async def record_new(self, made_id: str, kind: str, lifetime: float | None, details: JsonObject) -> None:
        flow, request = self.flow, self.request
        request.made_id = made_id
        await resources.record(
            flow, request.upstream, made_id, kind, details=details, lifetime=lifetime, is_new=True
        )
        if self.content and self.content.keep:
            await self.content.keep(made_id)
        await self._announce(made_id)

    async def _announce(self, resource_id: str) -> None:
        for on_resource_written in self.flow.hooks.on_resource_written:
            await on_resource_written(self.flow, resource_id)

    async def forget(self, resource: Resource) -> None:
        await self.flow.plan.resources.forget(resource)
        if resource.kind == UPLOAD:
            HeldUpload(self.flow, resource.id).drop()

    async def answer(self) -> web.Response:
        """Returns the response of a call that `is_local`."""
        raise NotImplementedError
