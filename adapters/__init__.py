"""The code that knows a wire protocol: model formats, providers, profiles, translation, MCP, connectors.

Nothing here imports the proxy, or knows about its configuration or policy.
"""
