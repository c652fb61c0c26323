"""The audit log on disk: its format, and the code that writes, reads, archives and verifies it.

Start with `chain` for the format of a record, `appender` for how one is written, and `reader` for reading.
"""
