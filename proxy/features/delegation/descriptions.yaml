Agent:
  delegates_to: The agents to which this one may [delegate](../guides/delegation.md).
