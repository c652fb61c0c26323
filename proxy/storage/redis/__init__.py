"""The state of a fleet, in Redis. Every change is one script, on the server's clock."""
