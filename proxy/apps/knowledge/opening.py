"""Opens the library that the configuration names. Nothing is connected to until it is used."""

from proxy.apps.knowledge.document_store import DocumentStore
from proxy.config.schema import Config


def open_document_store(config: Config, before: DocumentStore | None = None) -> DocumentStore:
    if before and before.place == (config.knowledge.url or config.knowledge_file):
        return before
    if config.knowledge.url:
        from proxy.apps.knowledge.postgres import PostgresDocumentStore  # The driver is another extra.

        return PostgresDocumentStore(config.knowledge.url)
    from proxy.apps.knowledge.sqlite import SqliteDocumentStore

    return SqliteDocumentStore(config.knowledge_file)
