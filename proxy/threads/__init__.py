"""Runs CPU-heavy scanning in threads, so that it stalls neither the event loop nor other callers."""
