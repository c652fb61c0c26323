"""What MCP clients get from a server that their user has not connected yet."""
