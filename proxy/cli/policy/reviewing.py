"""Opens the simulator and the recorded calls for `policy explain`, `replay` and `suggest`."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from adapters.json_text import JsonObject
from proxy.audit.query import search
from proxy.cli.audit.log_folder import log_folder
from proxy.cli.audit.log_query import period_of
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar
from proxy.config import loader
from proxy.errors import ProxyError
from proxy.simulation.simulator import Simulator


@asynccontextmanager
async def simulator_of(source: loader.Source) -> AsyncIterator[Simulator]:
    simulator = Simulator.of(loader.load_for_review(source).config)
    try:
        yield simulator
    except ProxyError as refusal:
        raise CommandError(refusal.message) from None
    finally:
        await simulator.engine.close()


def query_for(arguments: Namespace) -> search.Query:
    since, until = period_of(arguments)
    return search.Query(agent=arguments.by_agent, since=since, until=until)


@contextmanager
def recorded_calls(arguments: Namespace, title: str) -> Iterator[Iterator[JsonObject]]:
    query = query_for(arguments)
    with log_folder(arguments) as folder, progress_bar(title) as progress:
        yield search.calls(folder, query, progress)
