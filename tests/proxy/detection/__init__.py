"""The tests of `proxy.detection`."""
