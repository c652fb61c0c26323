"""The old names, until the request path has been rewritten."""

from proxy.audit.shipping.redis_stream import *  # noqa: F403
