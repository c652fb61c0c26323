# The description of each key, by the class that has the key. After an edit, run `make schema`.

Tool:
  untrusted: Whether a stranger may have written the tool's result. Such a result [taints](../guides/injection.md#taint) the conversation.
  outbound: Whether the tool can send data to a stranger. Such a tool is refused in a tainted conversation that holds sensitive data.
