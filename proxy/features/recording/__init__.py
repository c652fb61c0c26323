"""Records exchanges with upstreams in a file, and replays them, for `--record` and `--replay`."""
