"""The built-in `memory.*` tools, with which an agent keeps values for a session or a user.

Their stores are imported only if they are configured.
"""
