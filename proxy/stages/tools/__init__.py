"""What the stages do for a call to a tool, at every door."""
