"""Who is calling: the agent, the user, and the context that they state."""
