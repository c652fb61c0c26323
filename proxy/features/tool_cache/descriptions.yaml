# The description of each key, by the class that has the key. After an edit, run `make schema`.

Tool:
  cache: How long a result is [reused](../guides/tools.md#cache).
