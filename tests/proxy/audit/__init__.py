"""The tests of `proxy.audit`."""
