"""One caller's requests to one model share a cache entry, and nothing in it may pass from one to the next."""

import pytest

from tests.support.sidecar import base_configuration


def configuration(url):
    return base_configuration(url)


@pytest.mark.parametrize(("members", "status"), [({}, 200), ({"prompt": {"id": "pmpt_1"}}, 403)])
def test_each_record_has_the_context_of_its_own_request(sidecar, upstream, members, status):
    for session, label in [("first", "a"), ("second", "a"), ("second", "b")]:
        headers = {"X-Sidegate-Session": session, "X-Sidegate-Context": label}
        response = sidecar.post("/openai/responses", {"model": "small", "input": "Hi", **members}, headers)
        record = sidecar.record(response)
        context = record["policy"]["input"]["context"]
        assert (response.status, record["session"]) == (status, session)
        assert (context["session"], context["labels"]) == (session, [label])
