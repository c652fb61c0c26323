"""Translated reasoning goes back to its upstream from another process too."""

from contextlib import nullcontext

import pytest

from tests.e2e.test_translation import configuration, thinking_then_a_call
from tests.support.redis_servers import Redis
from tests.support.sdks import RESPONSES

TOKEN = "made-up-admin-token"
SENT_BACK = {"qwen": b'"canary 13800138000"', "flash": b'"canary00"', "claude": b'"signed-canary"'}


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_reasoning_outlives_a_restart_for_its_own_caller_until_it_is_erased(start, upstream, tmp_path, store):
    def send(sidecar, history, model, user="mei"):
        options = {"stream": model == "claude", "model": model, "extra_headers": {"X-Sidegate-User": user}}
        return RESPONSES.send(RESPONSES.client(sidecar.url), history, **options)

    upstream.responds(thinking_then_a_call)
    with Redis() if store == "redis" else nullcontext() as redis:
        config = configuration(upstream.url) | {
            "state": {"redis": redis.url, "timeout": "20s"} if redis else {},
            "admin": {"token": TOKEN},
        }
        first, asked = start(config), RESPONSES.question("Hi")
        histories = {
            each: asked + RESPONSES.with_results(send(first, asked, each), ["done"]) for each in SENT_BACK
        }
        first.finish()
        second = start(config)
        for model, history in histories.items():
            for user in "bo", "mei":
                upstream.replies("Fine.")
                send(second, history, model, user)
                assert (SENT_BACK[model] in upstream.received[-1].body) == (user == "mei")
        for user, left in ("bo", True), ("mei", False):
            admin = {"Authorization": f"Bearer {TOKEN}"}
            erased = second.call(
                "DELETE", f"/api/memory?user={user}", None, admin, address=second.admin_address
            )
            files = b"".join(each.read_bytes() for each in tmp_path.rglob("trails.db*"))
            is_stored = bool(redis.client.keys("*trail:reasoning:*:*")) if redis else b'"seal"' in files
            assert (erased.status, is_stored) == (200, left)
    upstream.responds(thinking_then_a_call)
    send(second, histories["qwen"], "qwen", "ida")  # It reads and writes, although Redis is now down.
    second.finish()
    assert not any(b"13800138000" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
