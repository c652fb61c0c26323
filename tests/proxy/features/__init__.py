"""The tests of `proxy.features`."""
