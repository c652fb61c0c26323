# The description of each key, by the class that has the key. After an edit, run `make schema`.

Agent:
  bulkhead: The bound on the agent's [calls in flight](../guides/limits.md#bulkheads) in one sidecar.
  priority: The agent's priority under overload. Calls of a lower priority are shed first.
Bulkhead:
  concurrent: The most calls in flight. The default is three quarters of `bounds.calls`, or all of it if there is only one agent.
  queue: How many more calls may wait.
  wait: How long a call may wait in the queue.
