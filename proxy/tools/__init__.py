"""The catalog of tools, and pure functions on their names, routes, arguments and results."""
