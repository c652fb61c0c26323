"""The tests of `proxy.apps.evaluation`."""
