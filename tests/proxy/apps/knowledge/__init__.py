"""The tests of `proxy.apps.knowledge`."""
