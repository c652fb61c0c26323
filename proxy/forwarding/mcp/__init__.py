"""What MCP needs besides tool calls: sessions, lists, and the relay of a proxied server's messages."""
