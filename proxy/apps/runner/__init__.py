"""The agent runner, which runs an agent's loop of model calls and tool calls inside the sidecar.

It is a client of the pipeline, so each of its calls is governed like a product's. Its code is imported only
when a run is first requested.
"""
