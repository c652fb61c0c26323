"""Framing: how the bytes of a body are cut into events, and how events are kept while they wait."""
