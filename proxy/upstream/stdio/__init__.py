"""MCP servers on stdio: their processes, and the bridge that serves them over Streamable HTTP."""
