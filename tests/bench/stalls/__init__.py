"""Workloads that measure whether one caller can stall another, or use up the sidecar's memory."""
