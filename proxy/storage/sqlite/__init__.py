"""The backend of a sidecar without Redis: SQLite files in `state.dir`, and the checks that they are whole."""
