"""The tests of `proxy.policy`."""
