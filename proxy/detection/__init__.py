"""Finds sensitive values and planted instructions in text, and edits it."""
