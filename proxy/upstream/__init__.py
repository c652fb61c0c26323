"""HTTP on both sides of the sidecar."""
