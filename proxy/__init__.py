"""The sidecar. Start reading at `pipeline.py`."""
