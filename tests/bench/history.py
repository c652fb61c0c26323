"""A long audit log, made of a real sidecar's records with their ids, users and times varied."""

import itertools
import os
import random
import re
import time
from datetime import UTC, datetime

import orjson

from proxy.audit import times
from proxy.audit.log import chain, heads, segments
from proxy.audit.query.wording import own_members
from proxy.config.sections.audit import Audit
from tests.support.sdks import OPENAI
from tests.support.sidecar import CHAT, Sidecar, base_configuration, prompt
from tests.support.upstream import Upstream

USERS = 1000
DAYS = 30
_CHAIN = "be4c0000"
_AT_ONCE = 20
"""The number of conversations whose records are interleaved."""
_ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
_VARIED = re.compile(rb"req_[0-9a-f]{24}|the-user|the-session|the-order|\d{4}-\d\d-\d\dT\d\d:\d\d")


def configuration(url):
    return base_configuration(url, tools={"crm.get_order": {"parameters": _ORDER}})


def conversations(folder):
    """Returns the records of a tool call, a plain question and a refusal, in the proportions 6 : 3 : 1."""
    folder.mkdir()
    with Upstream() as upstream:
        sidecar = Sidecar(folder, configuration(upstream.url))
        try:
            with_tool, plain, refused = _talk(sidecar, upstream)
        finally:
            sidecar.finish()

    def members(responses):
        ids = [each.headers["X-Sidegate-Request-Id"] for each in responses]
        own = (each for each in sidecar.records() if each.get("request_id") in ids)
        return [orjson.dumps({"event": each["event"]} | own_members(each))[1:-1] for each in own]

    return [members(with_tool)] * 6 + [members(plain)] * 3 + [members(refused)]


def _talk(sidecar, upstream):
    who = {"X-Sidegate-User": "the-user", "X-Sidegate-Tenant": "acme", "X-Sidegate-Session": "the-session"}
    tools = OPENAI.tools("crm_get_order", "crm_refund", "crm_export")
    upstream.replies("It has shipped.")
    plain, refused = sidecar.post(CHAT, prompt(), who), sidecar.get("/crm/export", who)
    upstream.replies(calls=[("crm_get_order", {"id": "the-order"})])
    asked = sidecar.post(CHAT, prompt(tools=tools), who)
    upstream.sends(b'{"state": "shipped"}')
    ran = sidecar.get("/crm/orders/the-order", who)
    turn = asked.json["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": ran.body.decode()}
    upstream.replies("It has shipped.")
    finished = sidecar.post(CHAT, prompt(tools=tools, messages=[*prompt()["messages"], turn, result]), who)
    assert [each.status for each in (asked, ran, finished, plain, refused)] == [200, 200, 200, 200, 403]
    return [asked, ran, finished], [plain], [refused]


def write(folder, templates, count, days=DAYS):
    """Writes a log that ends now. As in a sidecar, a segment begins each day, and when the last is full."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, began, step = random.Random(count), time.time() - days * 86400, days * 86400 / count
    talks = [iter(()) for _ in range(_AT_ONCE)]
    last, most = chain.ChainEntry(), Audit().segment_size
    for number in itertools.count(1):
        path, opened_at = segments.path_of(folder, _CHAIN, number), began + last.seq * step
        with path.open("wb") as file:
            while (
                last.seq < count
                and file.tell() < most
                and (now := began + last.seq * step) < opened_at + 86400
            ):
                spelled, turn = (
                    times.of_datetime(datetime.fromtimestamp(now, UTC)),
                    chance.randrange(_AT_ONCE),
                )
                while (members := next(talks[turn], None)) is None:
                    talks[turn] = _varied(chance.choice(templates), chance, spelled)
                line, last = chain.seal(_CHAIN, last, spelled, [members])
                file.write(line)
        os.utime(path, (now, now))
        if last.seq == count:
            heads.path_of(folder, _CHAIN).write_bytes(heads.content(_CHAIN, last, None))
            return


def _varied(template, chance, now):
    made = {
        b"the-user": b"u%d" % chance.randrange(USERS),
        b"the-session": b"s-%x" % chance.getrandbits(32),
        b"the-order": b"A-%d" % chance.randrange(100_000),
    }

    def varied(match):
        if match[0].startswith(b"req_"):
            return made.setdefault(match[0], b"req_%024x" % chance.getrandbits(96))
        return made.get(match[0]) or now[:16].encode()

    return (_VARIED.sub(varied, each) for each in template)
