"""The values of `auth.type`. Each is one module with one subclass of `Auth`, which the registry finds.

Every module here is imported at start-up, so a type imports a heavy library only when it is used.
"""
