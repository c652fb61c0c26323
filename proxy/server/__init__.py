"""The sidecar process: its listeners, its reloads and its shutdown."""
