"""The emergency stop: suspends an agent, a user, a session, a tool or a model across the fleet."""
