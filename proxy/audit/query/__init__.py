"""Queries over the audit log for the command line and the console: search, traces, reports and export."""
