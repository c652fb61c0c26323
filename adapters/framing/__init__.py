"""Framing: how the bytes of a body are decompressed and cut into events, and how those are buffered."""
