"""Limits, budgets, sessions, bulkheads and breakers. They take a clock and touch no socket."""
