"""Serves a repeated read from the caller's own cache, for tools that have a `cache` setting."""
