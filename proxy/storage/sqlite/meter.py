"""The old names, until the request path has been rewritten."""

from proxy.features.quotas.store.local_counters import LocalCounters

__all__ = ["LocalCounters"]
