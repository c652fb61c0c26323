"""The tests of `proxy.features.history`."""
