# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  connections: How users [connect their own accounts](../guides/hosted-mcp.md) at upstreams with `oauth_user`.
Connections:
  link_lifetime: How long a link, the sign-in that it starts and a confirmation code each stay valid.
  sign_in: Sidegate's client at the issuer of `jwt`, with which it [identifies a browser's user](connections.md#who-opened-the-link).
  return_urls: The page of each agent's product that [confirms a consent](connections.md#confirming-in-the-product) for its signed-in user.
BrowserSignIn:
  client_id: The client's id. Its redirect URI is `<public_url>/oauth/sign-in`.
  client_secret: The client's secret, unless it is a public client.
  scope: The scopes that give the claims which name the user and the tenant.
