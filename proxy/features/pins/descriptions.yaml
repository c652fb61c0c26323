Config:
  pins: "[Which definitions of MCP tools are accepted](../guides/pinning.md)."
Pins:
  enabled: Whether a pin file is used. Changes of definitions are recorded either way.
  file: The pin file, which must then exist. Without this key, `sidegate.pins.json` beside the configuration is used if it exists.
  exempt: The MCP upstreams whose tools need no pins.
  recheck: How long a server's list vouches for a caller's calls. At 0s, Sidegate lists the server's tools before each call.
