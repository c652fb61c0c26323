"""Keeps each response and conversation that a provider stores to the caller that made it."""
