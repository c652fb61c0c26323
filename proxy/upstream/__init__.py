"""The side that faces upstreams: the HTTP client and its pool, credentials, pacing and stdio servers."""
