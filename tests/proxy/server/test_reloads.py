import asyncio
import gc
import weakref

import pytest
import yaml

from proxy.config.loader import Source
from proxy.server.sidecar import Sidecar
from tests.support.sidecar import base_configuration

pytestmark = pytest.mark.anyio


async def test_an_old_generation_finds_the_latest_and_keeps_none_between_alive(tmp_path, upstream):
    (file := tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(base_configuration(upstream.url)))
    async with Sidecar(Source(file, {}), is_serving=False) as sidecar:
        first, later = sidecar.generation, []  # Held for good, as by `gc.freeze`.
        for _ in range(3):
            async with sidecar.changing:
                await sidecar.follow_registry(is_changed=True)
            later.append(weakref.ref(sidecar.generation))
        assert first.plan.latest is sidecar.generation.plan
        async with asyncio.timeout(30):
            while later[0]() is not None:
                await asyncio.sleep(0.2)
                gc.collect()
