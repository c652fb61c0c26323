"""The steps of `pipeline.py`, one to a module."""
