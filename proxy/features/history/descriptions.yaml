Policy:
  history: Whether Sidegate keeps [the history of each session](history.md). By default it does if a rule may read the history, which it must assume of an OPA server.
Tool:
  remember: The fields that each call of the tool keeps in [the history](history.md#remembered-fields).
Remember:
  arguments: The dotted paths of the arguments to remember.
  result: The dotted paths of the result's fields to remember.
