"""Wire formats and their parsers. Nothing here knows about configuration, policy or sockets."""
