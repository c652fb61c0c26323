"""JSON Schema for tools: validation, defaults, and the schemas that tools share."""
