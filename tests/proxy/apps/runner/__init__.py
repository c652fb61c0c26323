"""The tests of `proxy.apps.runner`."""
