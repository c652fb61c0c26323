"""Carries what a conversation has held, such as a planted instruction, to the requests that come of it."""
