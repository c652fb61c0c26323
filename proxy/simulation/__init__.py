"""Evaluates recorded or hypothetical calls against a configuration, without sending anything.

It is the engine of `sidegate explain`, `replay` and `suggest`, and of shadow policies.
"""
