"""Takes a browser from a link, through the authorization server, to a connection."""

import hmac
import logging
import re
import secrets
import time
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qsl

from aiohttp import web
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from cachetools import TTLCache
from yarl import URL

from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.core.caller import Caller
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.connections.browser import pages
from proxy.features.connections.browser.cookie import Cookie, form_token
from proxy.features.connections.browser.pages import PageError
from proxy.features.connections.browser.sign_in import SignIn
from proxy.features.connections.browser.steps import Step, Steps
from proxy.features.connections.connections import Connections
from proxy.features.connections.links import Link, Links, digest_of
from proxy.features.connections.proofs import base_url, proof_for
from proxy.features.connections.registration import Registration, client_metadata
from proxy.forwarding.failures import log_internal_error
from proxy.http import downstream
from proxy.http.pages import redirect
from proxy.identity.caller import ClientContext, User
from proxy.storage.ids import new_id
from proxy.upstream.auth.oauth import discovery
from proxy.upstream.auth.oauth.challenges import scopes_in
from proxy.upstream.auth.oauth.discovery import AuthorizationServer, DiscoveryError
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.user import Consent, configured_client
from proxy.upstream.auth.types.oauth_user import UserAuth

log = logging.getLogger(__name__)

_DISCOVERED_FOR = 300.0
_MAX_FORM = 1024
_ERROR_CODE = re.compile(r"[a-z_]{3,40}")
_TELL_AN_OPERATOR = "Try again later, and tell the application's operator if it lasts."


class BrowserRoutes:
    """The pages of one revision of the configuration."""

    def __init__(self, context: BuildContext, links: Links, connections: Connections) -> None:
        self._context, self._config, self._http = context, context.config, context.host.client
        self._links, self._connections = links, connections
        self._steps, self._cookie = Steps(context), Cookie(partial(self._url_of, ""))
        sign_in = self._config.connections.sign_in
        self._sign_in = SignIn(self._config, sign_in, self._http) if sign_in else None
        self._servers: TTLCache[str, AuthorizationServer] = TTLCache(
            len(self._config.upstreams), _DISCOVERED_FOR
        )

    async def serve(self, flow: Flow) -> web.Response | None:
        if flow.inbound.listener.upstream or not flow.downstream.is_connection:
            return None
        try:
            return await self._route(flow.downstream.http)
        except PageError as error:
            return error.response
        except ProxyError as error:
            return PageError(
                error.status, "This cannot be done now", error.message, _TELL_AN_OPERATOR
            ).response
        except Unreadable:
            return PageError(400, "This request cannot be read", "").response
        except ConnectionError:  # The browser has left.
            return web.Response(status=499)
        except Exception as error:  # The server's own handler would log the URL, and so the link or the code.
            log_internal_error(flow, error)
            return PageError(
                500, "Sidegate failed", f"The request's id is {flow.id}.", _TELL_AN_OPERATOR
            ).response

    async def _route(self, request: web.BaseRequest) -> web.Response:
        match request.method, request.path.split("/")[2:]:
            case "GET" | "HEAD", ["connect", secret]:
                return await self._show(request, secret)
            case "POST", ["connect", secret]:
                return await self._begin(request, secret)
            case "GET", ["sign-in"] | ["callback", _]:
                return await self._come_back(request)
            case "GET", ["client", name] if name in self._context.catalog.connect_tools:
                about = client_metadata(self._url_of(f"callback/{name}"))
                return web.json_response({"client_id": self._url_of(f"client/{name}"), **about})
        raise PageError(404, "There is no such page", "")

    def _url_of(self, path: str) -> str:
        return f"{base_url(self._context)}/oauth/{path}"

    # The link

    async def _show(self, request: web.BaseRequest, secret: str) -> web.Response:
        link, _ = self._current(await self._links.get(secret))
        browser = self._cookie.value_in(request) or secrets.token_urlsafe(32)
        response = pages.invitation(link.owner.upstream, self._facts(link), form_token(browser))
        self._cookie.set_on(response, browser)
        return response

    async def _begin(self, request: web.BaseRequest, secret: str) -> web.Response:
        link, auth = self._current(await self._links.get(secret))
        form = dict(parse_qsl((await downstream.read_body(request, _MAX_FORM)).decode(errors="replace")))
        browser = self._cookie.value_in(request)
        if not (
            browser and hmac.compare_digest(form.get("form_token", "").encode(), form_token(browser).encode())
        ):
            raise PageError(403, "This page needs cookies", "", "Allow them, and open the link again.")
        await self._links.count_try(secret, link.owner)
        try:
            if proof_for(self._config, link) == "sign_in":
                url = await self._to_the_issuer(link, browser, secret)
            else:
                url = await self._to_the_service(link, auth, browser, secret)
        except (DiscoveryError, OAuthError) as error:
            raise await self._failure(link, error) from None
        return redirect(url)

    def _current(self, link: Link | None) -> tuple[Link, UserAuth]:
        """Returns a link and its upstream's `auth`, unless the link is outdated or its owner is suspended."""
        auth = link and self._connections.auth_for(link.owner.upstream, link.binding)
        if link is None or auth is None or link.owner.agent not in self._config.agents:
            raise PageError(410, "This link has expired or has been used", "")
        owner = Caller(link.owner.agent, User(link.owner.user, link.owner.tenant), ClientContext())
        if refusal := self._context.host.plan.emergency_stop.refusal_of(owner, None, ()):
            raise refusal
        return link, auth

    def _facts(self, link: Link) -> dict[str, str]:
        upstream, agent, tenant, user = link.owner
        facts = {"Service": f"{upstream} ({URL(self._config.upstreams[upstream].url).raw_host})"}
        return facts | {"Agent": agent, "User": user} | ({"Tenant": tenant} if tenant else {})

    # The way to an authorization server

    async def _to_the_issuer(self, link: Link, browser: str, secret: str) -> str:
        assert self._sign_in is not None
        server, settings = await self._sign_in.server(), self._sign_in.settings
        step = Step.begin(link, "sign-in", server, None, is_signed_in=False)
        asked = {"scope": " ".join(scopes_in("openid", settings.scope)), "nonce": digest_of(step.verifier)}
        return await self._leave(step, server, settings.client_id, asked, browser, secret)

    async def _to_the_service(self, link: Link, auth: UserAuth, browser: str, secret: str | None) -> str:
        """Returns the URL at which the user consents. `secret` is None after a sign-in has used the link."""
        name = link.owner.upstream
        server = self._servers.get(name) or await discovery.server_of(
            self._http, self._config.upstreams[name], auth
        )
        self._servers.setdefault(name, server)
        scopes = scopes_in(auth.scope) or scopes_in(*link.scopes, *server.scopes)
        # A request without a scope gets the server's default, which `offline_access` alone would replace.
        if scopes and "offline_access" in server.supported("scopes"):
            scopes = scopes_in(*scopes, "offline_access")
        path, configured = f"callback/{name}", configured_client(auth)
        client = configured or await Registration(self._http, server, self._url_of(path), scopes).client(
            self._connections.keeper, self._url_of(f"client/{name}"), is_in_doubt=link.is_repeat
        )
        consent = Consent(
            new_id("con"),
            link.owner,
            link.binding,
            time.time(),
            server.issuer,
            server.token_url,
            server.revocation_url,
            server.resource,
            " ".join(scopes) or None,
            None if configured else client,
        )
        # OpenID Connect ignores `offline_access` without this prompt.
        asked: dict[str, str | None] = {"prompt": "consent"} if "offline_access" in scopes else {}
        asked |= {**auth.authorization_parameters, "scope": consent.scope, "resource": server.resource}
        step = Step.begin(link, path, server, consent.as_notes(), is_signed_in=secret is None)
        return await self._leave(step, server, client.id, asked, browser, secret)

    async def _leave(
        self,
        step: Step,
        server: AuthorizationServer,
        client_id: str,
        asked: JsonObject,
        browser: str,
        secret: str | None,
    ) -> str:
        """Uses the link up, stores the step and returns its URL. An earlier failure leaves it whole."""
        if secret is not None and not await self._links.use(secret):
            self._current(None)
        state = await self._steps.keep(step, browser)
        pkce = {"code_challenge": create_s256_code_challenge(step.verifier), "code_challenge_method": "S256"}
        return prepare_grant_uri(
            server.authorization_url, client_id, "code", self._url_of(step.path), state=state, **asked | pkce
        )

    # The way back

    async def _come_back(self, request: web.BaseRequest) -> web.Response:
        query, browser = request.query, self._cookie.value_in(request) or ""
        step = await self._steps.take(query.get("state", ""), browser)
        link, auth = self._current(step.link)
        await self._check_response(step, request)
        grant = {
            "code": query["code"],
            "redirect_uri": self._url_of(step.path),
            "code_verifier": step.verifier,
        }
        try:
            if step.consent:
                return await self._finish(step, Consent.from_notes(step.consent), auth, grant)
            await self._require_same_user(step, grant)
            return redirect(await self._to_the_service(link, auth, browser, None))
        except (DiscoveryError, OAuthError) as error:
            raise await self._failure(link, error) from None

    async def _check_response(self, step: Step, request: web.BaseRequest) -> None:
        """Refuses a response that is another server's (RFC 9207), or that has no code."""
        query, issuer = request.query, request.query.get("iss")
        is_foreign = (step.issuer and issuer != step.issuer) if issuer is not None else step.needs_iss
        if is_foreign or request.path != f"/oauth/{step.path}" or len(set(query)) < len(query):
            raise await self._refusal(
                step.link, "WRONG_ISSUER", 400, "This answer is not from the expected server."
            )
        if (error := query.get("error")) == "access_denied":
            raise await self._refusal(step.link, "ACCESS_DENIED", 403, "Access was not granted.")
        if error or not query.get("code"):
            said = error if error and _ERROR_CODE.fullmatch(error) else "without a code"
            raise await self._failure(step.link, OAuthError(f"answered {said}"))

    async def _require_same_user(self, step: Step, grant: dict[str, str]) -> None:
        link, nonce = step.link, digest_of(step.verifier)
        if self._sign_in is None or link.signs_in_as is None:
            self._current(None)
        elif not await self._sign_in.names(link.owner.agent, link.signs_in_as, nonce, **grant):
            raise await self._refusal(
                link, "ANOTHER_USER", 403, "This link was made for another user than you."
            )

    async def _finish(
        self, step: Step, consent: Consent, auth: UserAuth, grant: dict[str, str]
    ) -> web.Response:
        endpoint = consent.endpoint(self._http, auth)
        token = await endpoint.request("authorization_code", resource=consent.resource, **grant)
        token = replace(token, notes=replace(consent, created_at=time.time()).as_notes())
        (name, agent, *_), facts = consent.owner, self._facts(step.link)
        proof = proof_for(self._config, step.link)
        if step.is_signed_in or proof == "loopback":
            await self._connections.connect(token, "sign_in" if step.is_signed_in else proof)
            return pages.connected(name, facts)
        code = await self._connections.hold(token)
        if url := self._config.connections.return_urls.get(agent):
            return redirect(str(URL(url).update_query(upstream=name, code=code)))
        return pages.confirmation(name, facts, code)

    async def _refusal(self, link: Link, code: str, status: int, text: str) -> PageError:
        self._connections.record("refused", link.owner, {"code": code})
        await self._links.note_failure(link.owner)
        return PageError(status, "Nothing was connected", text)

    async def _failure(self, link: Link, error: DiscoveryError | OAuthError) -> PageError:
        """Logs why an upstream cannot be connected, and returns the page that says so."""
        name, why = link.owner.upstream, str(error)
        self._servers.pop(name, None)
        if isinstance(error, OAuthError):
            why = f"The server {error}. {error.description}".strip()
        log.warning(
            "A user cannot connect the upstream '%s'. %s", name, self._context.audit.scrubber.text(why)
        )
        self._connections.record("failed", link.owner, {"code": "UPSTREAM_FAILED"})
        await self._links.note_failure(link.owner)
        text = "The sign-in cannot be completed. Sidegate's log says why."
        return PageError(502, f"{name} cannot be connected", text, _TELL_AN_OPERATOR)
