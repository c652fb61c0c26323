"""Remembers the tool calls of each session, and gives them to policy at every endpoint."""
