# The description of each key, by the class that has the key. After an edit, run `make schema`.

Tool:
  untrusted: Whether a stranger may have written the tool's result. Such a result [taints](../guides/injection.md#taint) the conversation.
  outbound: Whether the tool can send data to a stranger. Such a tool is refused in a tainted conversation that holds sensitive data.
  data_labels: The [data labels](../guides/data-labels.md) that a conversation gets once it has read the tool's result.
  refuse_labels: The data labels that the tool must not receive. It is refused in a conversation that has one of them.
Upstream:
  refuse_labels: The [data labels](../guides/data-labels.md) that the upstream must not receive. Its models, tools and paths are refused in a conversation that has one of them.
