"""The `sidegate` command: its entry point, and the commands that belong to no feature or app."""
