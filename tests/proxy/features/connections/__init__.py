"""The tests of `proxy.features.keys`."""
