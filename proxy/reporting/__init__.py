"""Writes the audit records and the metrics that every request has. Features add their own through hooks."""
