"""The interface of upstream authentication. tests/e2e/test_credentials.py has each type on the wire."""

from types import SimpleNamespace
from typing import Literal

import pytest
from multidict import CIMultiDict

from proxy.config.schema import Upstream
from proxy.upstream.auth.base import Auth, OutgoingRequest
from proxy.upstream.auth.credentials import Credentials

pytestmark = pytest.mark.anyio
SUPPORT = SimpleNamespace(agent="support")


class EchoAuth(Auth):
    type: Literal["echo"] = "echo"

    def static_headers(self):
        return {"X-Static": "1"}

    async def authenticate(self, request, caller):
        request.headers["X-Seen"] = f"{caller.agent} {request.host} {request.body} {list(request.headers)}"
        request.target += "&signed=1"


def credentials_of(kind="http", **settings):
    upstream = Upstream(kind=kind, url="http://127.0.0.1").model_copy(update=settings)
    return Credentials(upstream, {"support": ["sg-newer", "sg-made-up"]})


def request(**headers):
    return OutgoingRequest("POST", "crm.test", "/orders?a=1", CIMultiDict(headers), b"{}")


async def test_a_type_sees_the_caller_and_the_final_request_and_may_change_its_target():
    outgoing = request(Accept="*/*", Leak="Bearer sg-made-up")
    await credentials_of(auth=EchoAuth()).apply(outgoing, SUPPORT, [("Authorization", "Bearer theirs")])
    assert outgoing.headers["X-Seen"] == "support crm.test b'{}' ['Accept', 'X-Static']"
    assert outgoing.target == "/orders?a=1&signed=1"


@pytest.mark.parametrize(
    ("auth", "needs_body"),
    [(None, False), ({"type": "bearer", "token": "a"}, False), ({"type": "hmac", "secret": "a"}, True)],
)
async def test_only_a_signature_needs_the_whole_body(auth, needs_body):
    assert Credentials(Upstream(kind="http", url="http://127.0.0.1", auth=auth), {}).needs_body is needs_body
