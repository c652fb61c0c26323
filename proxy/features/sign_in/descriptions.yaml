# The description of each key, by the class that has the key. After an edit, run `make schema`.

Jwt:
  scope: The scopes that an MCP client asks for when it [signs its user in](../guides/mcp-sign-in.md#sign-users-in-to-sidegate). With `null`, Sidegate names none.
Agent:
  client_ids: The OAuth clients that [count as this agent](../guides/mcp-sign-in.md#identify-the-agent) when they sign a user in to an MCP endpoint and send no key. `*` stands for any other client.
Upstream:
  public_url: The URL at which clients reach the upstream's own `listen` from outside, as the top-level `public_url` is for the data port.
  sign_in: How a client [signs in to an MCP server](../guides/mcp-sign-in.md#let-clients-sign-in-to-a-server) that has no `auth`. With `relay` it gets a token for the server's URL, and with `direct` one for Sidegate's.
