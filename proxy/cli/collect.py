"""`sidegate audit collect`."""

import asyncio
import json
import logging
import signal
from argparse import Namespace
from contextlib import closing

from proxy.audit.collection import SET_ASIDE, Collection
from proxy.cli.main import CommandError
from proxy.cli.source import source_of
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.schema import Config

log = logging.getLogger(__name__)


def collect(arguments: Namespace) -> int:
    try:
        config = loader.collecting(source_of(arguments))
    except ConfigError as error:
        raise CommandError(error) from None
    if config.audit_redis is None:
        raise CommandError("there is no Redis to collect from; pass a --config that sets `audit.stream`")
    folder = arguments.log or config.audit_dir
    try:
        collection = Collection(folder, config.audit)
    except BlockingIOError:
        raise CommandError(f"another collector is writing {folder}; one is enough") from None
    except OSError as error:
        raise CommandError(f"cannot write {folder}: {error.strerror}; change `audit.dir` or --log") from None
    with closing(collection):
        asyncio.run(_collect(collection, config, once=arguments.once))
    counts = {name: getattr(collection, name) for name in ("written", "repeated", "set_aside")}
    if arguments.json:
        print(json.dumps(counts))
    else:
        aside = f" {collection.set_aside} lines are in {SET_ASIDE}." * bool(collection.set_aside)
        print(f"Wrote {collection.written} records to {folder}; {collection.repeated} came twice.{aside}")
    return 0


async def _collect(collection: Collection, config: Config, *, once: bool) -> None:
    # The driver is an extra, whose absence the configuration's check has explained.
    from proxy.server.collector import Collector
    from proxy.state.fleet.audit import COLLECTOR_LEASE, OtherCollector, RedisAudit

    assert config.audit_redis is not None
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    if not once:
        log.info("Collecting the records of %s in %s.", config.state.namespace, collection.folder)
    try:
        await Collector(collection, RedisAudit(config.audit_redis), config.audit).run(stop, once=once)
    except OtherCollector as place:
        raise CommandError(
            f"another collector is writing {place}, and two would each get a part of the log; "
            f"stop it, or wait {COLLECTOR_LEASE:.0f} seconds if it was killed"
        ) from None
    except OSError as error:
        raise CommandError(error) from None
