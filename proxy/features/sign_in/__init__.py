"""MCP's sign-in for clients: to Sidegate itself as a user, and through Sidegate to a proxied server."""
