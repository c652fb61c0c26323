"""Puts an upstream's credentials on a request. Every request to an upstream gets them here."""

from collections.abc import Mapping, Sequence

from adapters.providers import PROVIDERS
from proxy.config.schema import Config, Upstream
from proxy.identity.agents import sidegate_key_in
from proxy.upstream.auth.base import Auth, Caller, OutgoingRequest
from proxy.upstream.auth.source import Services


def agent_keys_of(config: Config) -> dict[str, list[str]]:
    """Returns the configured keys of each agent, by the agent's name."""
    return {name: agent.key_values for name, agent in config.agents.items()}


class Credentials:
    """The credentials of one upstream. Whatever is the same for every request is worked out once."""

    def __init__(
        self, settings: Upstream, agent_keys: Mapping[str, Sequence[str]], services: Services | None = None
    ) -> None:
        """`services` is needed only if the upstream uses OAuth."""
        auth = settings.auth
        assert services or not (auth and auth.uses_tokens)
        self.tokens = auth.token_source(services) if auth and services else None
        """The source of the upstream's OAuth tokens, if it has one."""
        self.is_per_user = bool(auth and auth.is_per_user)
        self.needs_body = bool(auth and auth.needs_body)
        """Whether an upload must be read whole before it is sent, as a signature needs."""
        self._agent_keys = agent_keys
        self._passes_callers_keys = settings.takes_callers_credentials or settings.takes_callers_key
        self._provider = PROVIDERS.get(settings.kind)
        self._api_key = settings.api_key.get_secret_value() if settings.api_key else None
        self._static_headers = auth.static_headers() if auth else {}
        is_dynamic = auth and type(auth).authenticate is not Auth.authenticate
        self._dynamic = auth if is_dynamic else None
        self.fingerprint = hash((settings.url, self._api_key, *self._static_headers.items()))
        """A number that changes when a reload gives the upstream another key or address."""

    def note_rejection(self, status: int) -> None:
        """Tells the authentication type of a 401 or a 403, so that it can replace a revoked credential."""
        if self._dynamic:
            self._dynamic.note_rejection(status)

    async def replace_token(self, rejected: OutgoingRequest, caller: Caller | None) -> bool:
        """Has the OAuth token of a request that got a 401 replaced. Returns whether there is a new one."""
        if not (self.tokens and rejected.token):
            return False
        return (await self.tokens.token(caller, rejected.token.access)).access != rejected.token.access

    async def apply(
        self, request: OutgoingRequest, caller: Caller | None, callers_keys: Sequence[tuple[str, str]] = ()
    ) -> None:
        """Adds the credentials to a request that is otherwise final, and removes the agent's own key.

        `callers_keys` are the API key headers that the caller meant for this upstream. They are not among
        the request's headers, and are added only if the upstream takes the caller's credentials.
        """
        headers = request.headers
        if self._passes_callers_keys:
            headers.extend((name, value) for name, value in callers_keys if not sidegate_key_in(value))
        # A product may repeat its "API key" in a header of its own, and that key is Sidegate's.
        for key in self._agent_keys.get(caller.agent, ()) if caller else ():
            if key in "\n".join(headers.values()):
                for name in [name for name, value in headers.items() if key in value]:
                    headers.popall(name, None)

        if self._api_key and self._provider:
            callers_headers = {name.lower() for name, _ in callers_keys}
            query = request.target.partition("?")[2]
            name, value = self._provider.credential(self._api_key, callers_headers, query)
            headers[name] = value
        if self._static_headers:
            headers.update(self._static_headers)
        if self._dynamic:
            await self._dynamic.authenticate(request, caller)
        elif self.tokens:
            request.token = token = request.token or await self.tokens.token(caller)
            headers["Authorization"] = f"Bearer {token.access}"
