"""The built-in `memory.*` tools. Nothing here is imported unless they are configured."""
