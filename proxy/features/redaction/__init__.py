"""Finds sensitive values and planted instructions, and masks, replaces or blocks values as policy says."""
