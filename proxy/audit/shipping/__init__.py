"""Background work on an audit log: shipping it to sinks, publishing its head, collecting and compacting."""
