"""Token buckets and circuit breakers. They take a clock and touch no socket."""
