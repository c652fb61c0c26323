"""Helpers that tests share: mock servers, real programs, the SDKs, and the sidecar as a process."""
