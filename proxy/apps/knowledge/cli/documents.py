"""Lists and removes documents, and holds what `sidegate knowledge add` shares with that.

The commands work on the database itself, and a running sidecar finds each change at once.
"""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Coroutine
from pathlib import PurePath
from typing import Any

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support.api import require_audit
from proxy.apps.knowledge.feature import KnowledgeFeature
from proxy.apps.memory.copies import DocumentErasure
from proxy.apps.memory.erasure import Eraser
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.cli_support.tables import print_table
from proxy.clock import timestamp
from proxy.errors import ProxyError
from proxy.generation import Generation
from proxy.identity.caller import checked
from proxy.server.process import run_loop
from proxy.server.sidecar import Sidecar

try:
    from proxy.apps.knowledge.document_store import Document, DocumentStore, Partition
except ModuleNotFoundError as missing:
    raise CommandError(f"this needs {missing.name}: pip install 'sidegate[knowledge]'") from None

Work = Callable[[Namespace, Generation, DocumentStore], Coroutine[Any, Any, int]]


def list_documents(arguments: Namespace) -> int:
    return run_loop(with_store(arguments, _list))


def remove(arguments: Namespace) -> int:
    return run_loop(with_store(arguments, _remove))


async def with_store(arguments: Namespace, work: Work) -> int:
    """Opens the document store in a sidecar that serves nothing, and runs `work` on it."""
    async with Sidecar(source_of(arguments), is_serving=False, shares_stdout=True) as sidecar:
        await sidecar.generation.storage.plan_move()
        generation = sidecar.generation
        if (knowledge := generation.optional_feature(KnowledgeFeature)) is None:
            raise CommandError("set `knowledge.enabled: true` in the configuration")
        try:
            for flag in ("collection", "tenant"):
                # An empty variable in a script must not open a tenant's documents to all.
                if (given := getattr(arguments, flag, None)) is not None and not checked(given, f"--{flag}"):
                    raise Malformed(f"--{flag} is empty")
            return await work(arguments, generation, knowledge.documents)
        except (ProxyError, Malformed) as error:
            raise CommandError(error) from None


async def _list(arguments: Namespace, generation: Generation, store: DocumentStore) -> int:
    documents = sorted(
        await store.documents(arguments.collection), key=lambda each: (each.partition[:2], each.source)
    )
    if arguments.json:
        print(json.dumps({"documents": list(map(_described, documents))}))
    elif documents:
        rows = [
            [
                each.partition.collection,
                each.source,
                readers_of(each.partition),
                str(each.chunks),
                each.partition.model or "-",
                timestamp(each.added_at),
            ]
            for each in documents
        ]
        print_table([["COLLECTION", "SOURCE", "READERS", "PASSAGES", "VECTORS", "ADDED"], *rows])
    else:
        print("There are no documents.")
    return 0


async def _remove(arguments: Namespace, generation: Generation, store: DocumentStore) -> int:
    in_collection = await store.documents(arguments.collection)
    stored = [each for each in in_collection if each.partition.tenant == (arguments.tenant or "")]
    doomed: list[Document] = []
    sources = list(map(os.path.normpath, arguments.sources))
    for source in sources:
        if not (named := [each for each in stored if _is_within(each.source, source)]):
            # An earlier try may have removed the document, and then failed to reach its copies.
            if not any(_is_within(each.source, source) for each in in_collection):
                await _erase_copies(arguments, generation, store, [source])
            raise CommandError(
                f"{source} is not in this collection for this --tenant; see `sidegate knowledge list`"
            )
        doomed += [each for each in named if each not in doomed]
    for document in doomed:
        note_change(generation, "remove", document)
        await store.remove(document)
    await _erase_copies(arguments, generation, store, sources)
    print(
        json.dumps({"removed": list(map(_described, doomed))})
        if arguments.json
        else f"Documents removed: {len(doomed)}."
    )
    return 0


async def _erase_copies(
    arguments: Namespace, generation: Generation, store: DocumentStore, sources: list[str]
) -> None:
    def is_removed(source: str) -> bool:
        return any(_is_within(source, each) for each in sources)

    await store.wipe_removed()
    await Eraser(generation.context).erase_passages(
        DocumentErasure(arguments.collection, arguments.tenant, is_removed)
    )


def _is_within(source: str, folder: str) -> bool:
    path = PurePath(source)
    return path.is_relative_to(folder) and os.pardir not in path.relative_to(folder).parts


def note_change(generation: Generation, step: str, document: Document) -> None:
    """Writes the audit record of a change to a document. Raises ProxyError if the log cannot be written."""
    fields = _described(document)
    generation.audit.write_event(
        {"event": "knowledge", "step": step},
        fields | {"tenant": generation.audit.recorded_name(fields["tenant"])},
    )
    require_audit(generation)


def _described(document: Document) -> JsonObject:
    collection, tenant, roles, model = document.partition
    readers = {
        "collection": collection,
        "source": document.source,
        "tenant": tenant or None,
        "roles": list(roles),
    }
    return readers | {
        "chunks": document.chunks,
        "vectors": model or None,
        "added_at": timestamp(document.added_at),
    }


def readers_of(partition: Partition) -> str:
    tenant = f"the tenant {partition.tenant}" if partition.tenant else "every tenant"
    return f"{tenant}, {'the role ' + ' or '.join(partition.roles) if partition.roles else 'any role'}"
