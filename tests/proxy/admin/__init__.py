"""The tests of `proxy.admin`."""
