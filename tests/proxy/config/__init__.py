"""The tests of `proxy.config`."""
