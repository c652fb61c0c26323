"""The parts of MCP besides tool calls: sessions, lists, and the relay of a proxied server's messages."""
