"""Authentication to upstreams: the interface, the types that implement it, and the code that applies it."""
