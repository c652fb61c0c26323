"""The messages, content and headers of the Model Context Protocol. Nothing here touches a socket."""
