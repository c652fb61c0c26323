"""Lets an agent issue a short-lived key with which another agent acts for the same user."""
