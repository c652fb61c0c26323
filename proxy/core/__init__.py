"""The values that pass between the phases of the pipeline, and the interfaces that features implement."""
