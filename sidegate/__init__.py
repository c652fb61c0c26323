"""The `sidegate` command. Its modules are internal."""
