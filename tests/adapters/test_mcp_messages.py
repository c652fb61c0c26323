import json

import pytest

from adapters.errors import Malformed
from adapters.mcp.messages import Message


def read(method, **params):
    return Message.read(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode())


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("notifications/cancelled", "reason"),
        ("notifications/progress", "message"),
        ("notifications/tasks/status", "statusMessage"),
        ("tools/call", "inputResponses"),
        ("completion/complete", "context"),
    ],
)
def test_what_a_client_sends_is_content_and_has_one_spelling(method, key):
    contents = read(method, requestId=7, **{key: "words"}).contents(with_arguments=False)
    assert [each.value for each in contents] == ["words"]
    with pytest.raises(Malformed, match="must be written"):
        read(method, **{key.upper(): "words"})
