"""Serves a request that has a permit: makes its attempts, sends them, and returns the response, masked."""
