"""The plumbing of all state but the audit log: SQLite files, the Redis connection, and the move between them.

It also holds the three stores that features share: `ttl_store`, `hash_store` and `ownership_store`. Every
other store lives with its owner, and `proxy.stores` finds it.
"""
