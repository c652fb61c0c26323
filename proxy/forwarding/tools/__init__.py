"""Sends an authorized tool call, with retries, and writes its result for the endpoint that was called."""
