"""A hosted call whose input was masked is resumed with its real input, also by another process."""

import json
from contextlib import nullcontext

import pytest

from tests.support.redis_servers import Redis
from tests.support.sidecar import MESSAGES, base_configuration, prompt

QUERY, MASKED = "Who has 13800138000?", "Who has *******8000?"


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_a_paused_call_keeps_its_input_over_a_restart(start, upstream, tmp_path, store):
    call = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": QUERY}}
    upstream.sends(json.dumps({"content": [call], "stop_reason": "pause_turn"}).encode())
    with Redis() if store == "redis" else nullcontext() as redis:
        config = base_configuration(
            upstream.url, state={"redis": redis.url, "timeout": "20s"} if redis else {}
        )
        first = start(config)
        content = first.post(MESSAGES, prompt(), {"X-Sidegate-User": "mei"}).json["content"]
        first.finish()
        second, history = start(config), [{"role": "assistant", "content": content}]
        for user, query in ("mei", QUERY), ("bo", MASKED):
            second.post(MESSAGES, prompt(messages=history), {"X-Sidegate-User": user})
            assert upstream.received[-1].json["messages"][0]["content"][0]["input"] == {"query": query}
        second.finish()
    assert not any(b"13800138000" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
