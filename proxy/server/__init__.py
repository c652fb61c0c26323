"""The process: its listeners, its reloads and its shutdown."""
