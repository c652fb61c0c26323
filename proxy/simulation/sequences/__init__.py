"""Plays a sequence of calls from a Rego test under the real configuration, for `policy test`."""
