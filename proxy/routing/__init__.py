"""Which model serves a call, and what must be remembered so that models can take turns."""
