"""Stops a session that has gone too far, until a person has looked at it."""
