"""The backend of a fleet: the connection to Redis, its Lua scripts, and the recovery from lost data."""
