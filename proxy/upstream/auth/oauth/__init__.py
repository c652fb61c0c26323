"""OAuth to upstreams: the client of a token endpoint, and the keeper that shares tokens within a fleet.

The configuration imports `settings.py`. All else is imported only once an upstream uses OAuth.
"""
