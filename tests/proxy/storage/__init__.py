"""The tests of `proxy.storage`."""
