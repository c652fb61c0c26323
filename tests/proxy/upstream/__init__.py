"""The tests of `proxy.upstream`."""
