"""The tests of `proxy.routing`."""
