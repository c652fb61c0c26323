"""The jobs that read the audit log for the console. They run in the reader process, not in the sidecar."""
