"""Exchanges with upstreams, kept in a file to be played back. Imported only for --record and --replay."""
