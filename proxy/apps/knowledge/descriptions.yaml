# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  knowledge: The settings for [documents that agents can search](../guides/knowledge.md).
Agent:
  knowledge: What the agent may search, and how many passages it gets.
Knowledge:
  enabled: Whether to add the tool `memory.search`. Grant it to agents like any other tool.
  embedding: The embedding model. It must be one of `models`, on an upstream of kind `openai`, and have no fallback. Without it, search uses words alone.
  file: The SQLite file for the documents. The default is `knowledge.db` in `state.dir`.
  url: The URL of a PostgreSQL database with pgvector, in place of `file`.
  collections: The settings of collections, by name. A collection needs an entry only for its labels.
Collection:
  data_labels: The [data labels](../guides/data-labels.md) that a conversation gets from a passage of this collection.
Search:
  collections: The [collections](../guides/knowledge.md) that the agent may search.
  top_k: The most passages that one search returns.
  threshold: The lowest [score](knowledge.md#ranking) that a passage may have.
