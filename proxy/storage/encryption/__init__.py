"""Encryption at rest: the cipher, the key that a sidecar generates, and the rotation of keys."""
