"""`sidegate eval`: cases, run through a sidecar of their own, and scored."""
