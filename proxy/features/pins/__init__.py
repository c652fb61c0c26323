"""Records each change of an MCP tool's definition, and tells policy which definitions are pinned."""
