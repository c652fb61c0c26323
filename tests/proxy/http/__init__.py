"""The tests of `proxy.http`."""
