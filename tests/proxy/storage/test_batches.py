"""Work that shares one transaction."""

import asyncio
from functools import partial

import pytest

from proxy.errors import ProxyError
from proxy.storage.sqlite.batches import Batches
from proxy.storage.sqlite.database import Database

pytestmark = pytest.mark.anyio


@pytest.fixture
async def database(tmp_path):
    opened = Database(tmp_path / "numbers.db", "CREATE TABLE numbers (n UNIQUE);", 1, "the numbers")
    yield opened
    await opened.aclose()


def insert(database, number):
    return partial(database.run, "INSERT INTO numbers VALUES (?) RETURNING n", number)


async def test_no_job_is_told_of_a_write_that_its_batch_rolled_back(database):
    batches = Batches(database)
    failed = await asyncio.gather(
        *(batches.submit(insert(database, n)) for n in (1, 2, 2)), return_exceptions=True
    )
    assert [type(each) for each in failed] == [ProxyError] * 3
    assert await batches.submit(insert(database, 1)) == [(1,)]


async def test_a_cancelled_job_is_done_and_undone_before_the_batches_finish(database):
    batches, undone = Batches(database), []
    batches.submit(insert(database, 1), undone.append).cancel()
    batches.submit(insert(database, 2)).cancel()
    await batches.finish()
    assert (undone, database.run("SELECT n FROM numbers")) == ([[(1,)]], [(1,), (2,)])
