"""Pauses the calls to an upstream, a model or a tool that keeps failing."""
