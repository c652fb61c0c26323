"""Gets the vectors of texts from the embedding model, through the pipeline."""

from contextlib import suppress

import numpy as np

from proxy.apps import subrequests
from proxy.apps.knowledge.document_store import Vector
from proxy.core.host import Host
from proxy.core.inbound import Principal
from proxy.errors import ProxyError

MAX_DIMENSIONS = 8192


async def embed(host: Host, principal: Principal, name: str, texts: list[str]) -> tuple[str, Vector]:
    """Returns the model as a partition names it, and a row of unit length for each text."""
    reply = await subrequests.ask_model(
        host, principal, "/embeddings", {"model": name, "input": texts, "encoding_format": "float"}
    )
    if reply.error:
        raise reply.error
    if reply.model is None or reply.model.name != name:
        raise ProxyError(
            "UPSTREAM_FAILED", f"A route took the call from '{name}' to another model.", retryable=False
        )
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        rows = sorted(reply.body["data"], key=lambda each: each.get("index", 0))
        vectors = np.array([each["embedding"] for each in rows], np.float32)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        is_usable = vectors.ndim == 2 and len(vectors) == len(texts) and vectors.shape[1] <= MAX_DIMENSIONS
        if is_usable and np.isfinite(lengths).all() and lengths.all():
            return f"{reply.model.id}/{vectors.shape[1]}", vectors / lengths
    raise ProxyError(
        "UPSTREAM_FAILED", f"The model '{name}' did not give a vector for each text.", retryable=False
    )
