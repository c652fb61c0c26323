"""Links expire, are bounded, and pass every detector but not the scrubber."""

import asyncio
import time

import pytest

from proxy.detection.scanner import Scanner
from proxy.detection.scrubber import LINK_PREFIX, Scrubber
from proxy.errors import ProxyError
from proxy.features.connections.links import MAX_LINKS, MAX_TRIES, Link, Links
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import TtlStore
from proxy.upstream.auth.oauth.user import Owner
from tests.support.stores import anyio_backend, opened  # noqa: F401

ANN, BOB = (Link(Owner("notes", "chat", None, name), "binding", [], None) for name in ("ann", "bob"))


@pytest.fixture
async def links(opened):  # noqa: F811
    return Links((await opened()).get(TtlStore), 600)


@pytest.mark.anyio
async def test_concurrent_calls_share_a_link_which_one_of_them_can_use(links):
    ((secret, _),) = set(await asyncio.gather(*(links.secret_for(ANN) for _ in range(2 * MAX_LINKS))))
    assert await links.get(secret) == ANN
    assert sorted(await asyncio.gather(links.use(secret), links.use(secret))) == [False, True]


@pytest.mark.anyio
async def test_a_link_is_handed_out_for_half_its_life_and_then_expires(links, monkeypatch):
    (first, _), began = await links.secret_for(ANN), time.time()
    monkeypatch.setattr(time, "time", lambda: began + 301)
    second, _ = await links.secret_for(ANN)
    assert (second != first, await links.get(first)) == (True, ANN)
    monkeypatch.setattr(time, "time", lambda: began + 601)
    assert (await links.get(first), await links.use(first), await links.use(second)) == (None, False, True)


@pytest.mark.anyio
async def test_one_user_cannot_take_another_users_links_or_tries(links):
    for _ in range(MAX_LINKS):
        await links.use((await links.secret_for(ANN))[0])
    with pytest.raises(ProxyError, match="has had 20 links"):
        await links.secret_for(ANN)
    secret, _ = await links.secret_for(BOB)
    for _ in range(MAX_TRIES):
        await links.count_try(secret, BOB.owner)
    with pytest.raises(ProxyError, match="too often"):
        await links.count_try(secret, BOB.owner)


def test_no_detector_finds_a_link_and_no_record_keeps_one():
    scanner, scrubber = Scanner().strict(), Scrubber([])
    for seed in range(200):
        secret = new_id(LINK_PREFIX, str(seed))
        text = f"请打开http://127.0.0.1:7070/oauth/connect/{secret}完成授权"
        assert scanner.spans(text) == []
        assert secret not in scrubber.text(text) + scrubber.json({"a": [text]}).decode()
