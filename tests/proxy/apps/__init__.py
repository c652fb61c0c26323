"""The tests of `proxy.apps`."""
