"""The tests of `proxy.features.totals`."""
