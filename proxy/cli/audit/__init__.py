"""The commands under `sidegate audit`, which read, verify, archive and collect the audit log."""
