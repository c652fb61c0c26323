"""The tests of `proxy.core`."""
