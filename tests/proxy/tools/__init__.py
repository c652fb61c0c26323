"""The tests of `proxy.tools`."""
