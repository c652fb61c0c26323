"""Tool calls on the wire: REST requests and their arguments, results, and listings of tools."""
