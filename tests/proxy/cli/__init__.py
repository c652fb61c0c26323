"""The tests of `proxy.cli`."""
