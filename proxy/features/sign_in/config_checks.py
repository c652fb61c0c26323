"""Checks the keys of MCP's sign-in, each of which does nothing without another."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def errors(config: Config) -> Iterator[Problem]:
    has_sign_in = config.jwt is not None and config.jwt.offers_sign_in
    needs_issuer = "needs a `jwt` section whose `issuer` is a URL, at which clients sign in"
    if config.jwt and "scope" in config.jwt.model_fields_set and not has_sign_in:
        yield Problem(("jwt", "scope"), needs_issuer)
    owners: dict[str, str] = {}
    for name, agent in config.agents.items():
        at = ("agents", name, "client_ids")
        if agent.client_ids and not has_sign_in:
            yield Problem(at, needs_issuer)
        for client in agent.client_ids:
            if "*" in client and client != "*":
                yield Problem(at, "write a client's whole id, or `*` alone for any other client")
            elif owners.setdefault(client, name) != name:
                yield Problem(at, f"the client {client!r} is the agent {owners[client]!r} already")
    for name, upstream in config.upstreams.items():
        if upstream.public_url and not upstream.listen:
            yield Problem(
                ("upstreams", name, "public_url"), "add `listen`, or use the top-level `public_url`"
            )
        if upstream.sign_in == "direct" and not (
            upstream.kind == "mcp" and upstream.takes_callers_credentials
        ):
            yield Problem(
                ("upstreams", name, "sign_in"), "applies only to an MCP server with `url` and no `auth`"
            )
