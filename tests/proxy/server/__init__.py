"""The tests of `proxy.server`."""
