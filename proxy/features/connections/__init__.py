"""Users' connections to upstreams with `auth.type: oauth_user`: the link, the consent and the revocation."""
