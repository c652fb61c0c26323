"""The tests of `proxy.threads`."""
