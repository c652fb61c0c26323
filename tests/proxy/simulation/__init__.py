"""The tests of `proxy.simulation`."""
