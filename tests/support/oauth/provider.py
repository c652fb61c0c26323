"""A real authorization server on loopback: `oidc-provider`, as provider.mjs configures it.

It serves client credentials, the authorization code with PKCE, dynamic registration, revocation, token
exchange and Entra's on-behalf-of. A refresh token works once, and its second use ends the whole grant. An
access token is a JWT whose audience is the `resource` that was asked for. Without one, it is opaque.
"""

import json
import subprocess
import time
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from tests.support.programs import ROOT, program, require

CLIENT_ID, CLIENT_SECRET = "sidegate", "made-up-client-secret"
AUDIENCE = "sidegate"
"""The audience of the JWTs that users bring to Sidegate."""
READ, WRITE = "notes:read", "notes:write"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ON_BEHALF_OF = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_INSTALLED = ROOT / ".tools/oidc-provider"


class Provider:
    """A running server. It knows the client CLIENT_ID, which has every grant that needs no browser."""

    def __init__(self):
        command = [program("node"), Path(__file__).with_suffix(".mjs"), _INSTALLED]
        require((_INSTALLED / "node_modules/oidc-provider").exists(), "oidc-provider")
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.issuer = self._process.stdout.readline().strip()
        assert self.issuer, "oidc-provider did not start"
        self.authorization_url, self.token_url = f"{self.issuer}/auth", f"{self.issuer}/token"
        self.jwks_url, self.revocation_url = f"{self.issuer}/jwks", f"{self.token_url}/revocation"
        self.add_client(CLIENT_ID)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def configure(self, **settings):
        """Changes how the server behaves, until `reset`.

        | Setting | Default | Meaning |
        | lifetime | 3600 | The seconds for which an access token is valid |
        | resources | None | The only resources and audiences that it knows. Others get `invalid_target` |
        | default_resource | None | The resource of a request that names none |
        | fixed_audience | None | The audience of every token, as from a server that ignores `resource` |
        | subject_audiences | [AUDIENCE] | The audiences of the JWTs that may be exchanged |
        | refresh_tokens | "always" | Or "never", or "offline_access" to ask for that scope, as OIDC does |
        | delay | 0 | The seconds by which the token endpoint's answer is late, after the grant has run |
        | lacks | [] | Members that its metadata omits. Without that of RFC 9207, it sends no `iss` either |
        | opaque | False | Whether access tokens are opaque, which the services here reject |
        | outage | None | A status with which the token endpoint answers, without running the grant |
        | tenants | {} | Each user's `tenant`, which the scope `profile` shows at the userinfo endpoint |
        """
        self._control("configure", settings)

    def reset(self):
        """Restores the settings and forgets the requests. Clients, consents and tokens stay."""
        self._control("reset")

    def add_client(self, client_id, *redirect_uris, **metadata):
        """Registers a client in advance, or replaces one. Its secret is CLIENT_SECRET."""
        browser_grants = ["authorization_code", "refresh_token"] if redirect_uris else []
        usual = {
            "client_id": client_id,
            "client_secret": CLIENT_SECRET,
            "redirect_uris": redirect_uris,
            "response_types": ["code"] if redirect_uris else [],
            "grant_types": ["client_credentials", EXCHANGE, ON_BEHALF_OF, *browser_grants],
        }
        self._control("client", usual | metadata)

    def jwt_section(self, **keys):
        """Returns the `jwt` section with which Sidegate accepts what `user_jwt` returns."""
        return {"issuer": self.issuer, "audience": AUDIENCE, "jwks_url": self.jwks_url} | keys

    def user_jwt(self, user, audience=AUDIENCE, *, lifetime=3600, **claims):
        """Returns a new JWT of this user, as a product would have after its own sign-in."""
        usual = {"sub": user, "exp": int(time.time()) + lifetime} | ({"aud": audience} if audience else {})
        return self._control("jwt", usual | claims)

    def withdraw_consent(self, user):
        """Ends the user's grants at the server, so that their refresh tokens fail with `invalid_grant`."""
        self._control("withdraw", {"user": user})

    def requests(self, endpoint=None):
        """Returns the requests since `reset`, each with endpoint, status, error, client, user and params.

        The endpoints include discovery, registration, authorization, token, revocation and jwks.
        """
        return [each for each in self._control("requests") if endpoint in (None, each["endpoint"])]

    def grants(self):
        """Returns how many tokens each `grant_type` has given since `reset`."""
        return Counter(
            each["params"]["grant_type"] for each in self.requests("token") if each["status"] == 200
        )

    def issued(self):
        """Returns every token that the server has ever given out, for a search for leaks."""
        return self._control("issued")

    def token_request(self, **form):
        """Returns the status and the document with which the token endpoint answers CLIENT_ID."""
        body = urlencode({"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET} | form)
        status, answer = self._post("/token", body, "application/x-www-form-urlencoded")
        return status, json.loads(answer)

    def _control(self, name, argument=None):
        status, answer = self._post(f"/test/{name}", json.dumps(argument), "application/json")
        assert status == 200, f"{name} failed, and the server's stderr says why"
        return json.loads(answer)["result"]

    def _post(self, path, body, content_type):
        connection = HTTPConnection(urlsplit(self.issuer).netloc, timeout=60)
        try:
            connection.request("POST", path, body, {"Content-Type": content_type})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
