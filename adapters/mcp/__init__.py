"""The Model Context Protocol, as values: nothing here touches a socket."""
