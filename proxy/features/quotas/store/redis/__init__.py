"""The quota store in Redis, which counts for a whole fleet."""
