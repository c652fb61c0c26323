"""`sidegate audit collect` writes a fleet's stream of audit records to one folder."""

import asyncio
import json
import logging
import signal
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

from proxy.audit.log import segments
from proxy.audit.shipping.collection import SET_ASIDE, Collection
from proxy.cli.audit.log_folder import warn_if_incomplete
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.schema import Config
from proxy.watcher import Watcher

log = logging.getLogger(__name__)

_POLL_EVERY = 0.5


def collect(arguments: Namespace) -> int:
    follower = _ConfigFollower(source_of(arguments))
    while True:
        config = follower.config
        _collect_under(config, follower, arguments)
        if follower.config is config or follower.is_stopped:
            break
    if segments.is_log(folder := arguments.log or config.audit_dir):
        warn_if_incomplete(folder)
    return 0


class _ConfigFollower:
    """Reloads the collector's configuration, since a collector outlives its first keys and passwords."""

    def __init__(self, source: loader.Source) -> None:
        self._source, self._watcher = source, Watcher(source.file)
        self.is_stopped = False
        self.config = self._load()

    def _load(self) -> Config:
        return loader.collecting(replace(self._source, files_read=self._watcher.loading_config()))

    async def until_changed(self, stop: asyncio.Event) -> None:
        """Polls the configuration, and sets `stop` once a valid change is in `config`."""
        while not stop.is_set():
            await asyncio.sleep(_POLL_EVERY)
            try:
                if self._watcher.has_changed() and (config := self._load()) != self.config:
                    if config.audit_redis is None:
                        raise ConfigError("there is no Redis to collect from")
                    self.config = config
                    stop.set()
            except ConfigError as error:
                log.error("The change is ignored, and the last good configuration stays in force:\n%s", error)


def _collect_under(config: Config, follower: _ConfigFollower, arguments: Namespace) -> None:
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
        asyncio.run(_collect(collection, follower, once=arguments.once))
    counts = {name: getattr(collection, name) for name in ("written", "repeated", "set_aside")}
    if arguments.json:
        print(json.dumps(counts))
    else:
        unreadable = f" {collection.set_aside} lines are in {SET_ASIDE}." * bool(collection.set_aside)
        print(
            f"Wrote {collection.written} records to {folder}; {collection.repeated} came twice.{unreadable}"
        )


async def _collect(collection: Collection, follower: _ConfigFollower, *, once: bool) -> None:
    # Imported here, so that a refused configuration does not wait for the Redis driver to load.
    from proxy.audit.shipping.collector import Collector
    from proxy.audit.shipping.redis_stream import COLLECTOR_LEASE, OtherCollector, RedisAudit

    config, stop = follower.config, asyncio.Event()
    assert config.audit_redis is not None

    def stop_for_good() -> None:
        follower.is_stopped = True
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop_for_good)
    if not once:
        log.info("Collecting the records of %s in %s.", config.state.namespace, collection.folder)
    following = None if once else asyncio.create_task(follower.until_changed(stop))
    try:
        await Collector(collection, RedisAudit(config.audit_redis), config.audit).run(stop, once=once)
    except OtherCollector as folder:
        raise CommandError(
            f"another collector is writing {folder}, and two would each get a part of the log; "
            f"stop it, or wait {COLLECTOR_LEASE:.0f} seconds if it was killed"
        ) from None
    except OSError as error:
        raise CommandError(error) from None
    finally:
        if following:
            following.cancel()
