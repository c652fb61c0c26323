"""Shows which keys the stored values need, and encrypts them all under the first."""

from aiohttp import web

from adapters.errors import Malformed
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.features.encryption import rotation


async def show(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    return api.json_response(await rotation.status(process.generation.storage))


async def reencrypt(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    if await api.body_of(request):
        raise Malformed("send no body; the keys come from `state.key`")
    storage = process.generation.storage
    await rotation.require_shared_key(storage)

    def record(step: str, **counts: int) -> None:
        event = {"event": "encryption", "step": step, "key_id": storage.cipher.encrypting_key_id}
        process.generation.audit.write_event(event | counts, {"by": access.operator.name})

    api.require_audit(process.generation)
    record("reencrypt")
    count = await rotation.reencrypt(storage)
    record("reencrypted", values=count)
    return api.json_response(await rotation.status(storage) | {"reencrypted": count})
