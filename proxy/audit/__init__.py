"""The tamper-evident audit log: how it is written, searched, verified and shipped elsewhere.

A log is a folder of hash chains, and each running sidecar appends to a chain of its own. A chain is stored
as numbered JSON Lines files, called segments, and a head file that names its last record.
"""
