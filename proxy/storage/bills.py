"""The old names, until the request path has been rewritten."""

from proxy.features.quotas.store.bills import *  # noqa: F403
