"""The tests of `proxy.features.quotas`."""
