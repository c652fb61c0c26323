"""The tests of `proxy.forwarding`."""
