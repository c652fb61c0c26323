"""The tests of `proxy.features.approvals`."""
