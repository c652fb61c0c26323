"""Gives each agent its own share of the sidecar, so that no agent can take every place."""
