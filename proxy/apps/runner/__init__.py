"""The agent runner, a client of the pipeline. Nothing here is imported until a run is asked for."""
