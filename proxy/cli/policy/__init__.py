"""The commands under `sidegate policy`, which test and build policy, and try it on recorded calls."""
