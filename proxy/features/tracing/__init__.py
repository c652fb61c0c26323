"""Exports OpenTelemetry spans, if the environment names a collector."""
