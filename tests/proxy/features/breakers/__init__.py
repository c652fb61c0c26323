"""The tests of `proxy.features.breakers`."""
