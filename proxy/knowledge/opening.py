"""Opens the library that the configuration names. Nothing is connected to until it is used."""

from proxy.config.schema import Config
from proxy.knowledge.library import Library


def open_library(config: Config, before: Library | None = None) -> Library:
    if before and before.place == (config.knowledge.url or config.knowledge_file):
        return before
    if config.knowledge.url:
        from proxy.knowledge.postgres import PostgresLibrary  # The driver is another extra.

        return PostgresLibrary(config.knowledge.url)
    from proxy.knowledge.sqlite import SqliteLibrary

    return SqliteLibrary(config.knowledge_file)
