"""Opens the document store that the configuration names. It connects only when it is first used."""

from proxy.apps.knowledge.document_store import DocumentStore
from proxy.config.schema import Config


def open_document_store(config: Config, before: DocumentStore | None = None) -> DocumentStore:
    """Returns the configured store, which is `before` if that is for the same database."""
    if before and before.place == (config.knowledge.url or config.knowledge_file):
        return before
    if config.knowledge.url:
        from proxy.apps.knowledge.postgres import PostgresDocumentStore  # The driver is another extra.

        return PostgresDocumentStore(config.knowledge.url)
    from proxy.apps.knowledge.sqlite import SqliteDocumentStore

    return SqliteDocumentStore(config.knowledge_file)
