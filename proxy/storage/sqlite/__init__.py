"""The state of one sidecar: memory, and SQLite files in `state.dir`."""
