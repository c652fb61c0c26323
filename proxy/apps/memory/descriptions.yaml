# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  memory: The settings of the built-in [memory tools](../guides/memory.md).
Memory:
  enabled: Whether to add the tools `memory.put`, `memory.get`, `memory.list` and `memory.delete`, on an upstream named `memory`. Grant them to agents like any other tool.
  session_ttl: How long a value in session memory lasts after it was written.
  shared: For each agent, the other agents that may read its long-term memory.
