"""The tests of `proxy.apps.memory`."""
