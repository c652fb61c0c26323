"""The tests of `proxy.identity`."""
