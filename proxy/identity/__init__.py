"""Identifies who is calling: the agent, the user, and the context that the product states."""
