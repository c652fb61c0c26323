"""The tests of `proxy.features.guardrails`."""
