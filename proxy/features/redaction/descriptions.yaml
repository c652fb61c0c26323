# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  redaction: What Sidegate [does with sensitive values](../guides/masking.md#directions-and-actions). Each of the four directions takes a list of kinds, or an action for each kind.
  screening: How Sidegate looks for [instructions that are planted in text](../guides/injection.md#screening).
Upstream:
  barred: The kinds of value that the upstream [must not receive](../guides/masking.md#barred-upstreams).
Role:
  reveal: The kinds of value that are not masked or blocked in the responses and results that this role reads.
Agent:
  redaction: Replaces the top-level section [for this agent](../guides/masking.md#one-agents-own-settings).
  screening: Replaces the top-level section for this agent.
Tool:
  result_fields: The fields to [hide or mask in the result](../guides/masking.md#fields), by dotted path. Give the action alone, or the keys below.
ResultField:
  action: What is done with the field.
  reveal_to: The roles that see the field unchanged.
Redaction:
  to_caller: The actions for a model's response. A list means `mask`, and `replace` is an error. The default is `[phone, national_id, card]`.
  tool_results: The actions for a tool's result. A list means `mask`, and `replace` is an error.
  to_upstream: The actions for a request to a model. A list means `replace`.
  tool_arguments: The actions for a tool's arguments. A list means `mask`.
  key: The [secret behind placeholders](../guides/masking.md#the-key), of at least 32 characters. By default, Sidegate generates one and stores it.
  kinds: Your [own kinds of value](detection.md#your-own-kinds), by name. Each has `patterns`, `words` or both.
  allow: The text that is never treated as a sensitive value.
  analyzer: A [Presidio analyzer](detection.md#names-and-addresses), which finds names and addresses.
OwnKind:
  patterns: The RE2 expressions that find values of this kind.
  words: The words to find, in any case and with any spacing.
AllowList:
  values: The values to allow. Case, spaces and hyphens make no difference.
  patterns: RE2 expressions for the values to allow. An expression must match the whole value.
Analyzer:
  url: The analyzer's base URL.
  languages: The languages to analyze in. The analyzer needs a model for each.
  entities: The entities to ask for, and the kind of each. By default, `PERSON` is `name` and `LOCATION` is `address`.
  threshold: The lowest score that counts as a finding.
  timeout: How long the analyzer may take for all the texts of one request, response or result.
  breaker: When calls to a failing analyzer are [paused](guardrails.md#failures).
  pace: The most requests that one process sends to the analyzer. The default is `1000/s`.
  on_failure: "What happens when the analyzer fails: `refuse` the call, or `flag` it as `analyzer:unchecked` and let its names pass."
Screening:
  phrases: Whether to flag phrases that override instructions.
  invisible: Whether to flag invisible characters.
  mark_results: Whether to tell the model that each tool result is data.
  sensitive: The kinds of value whose presence in a tainted conversation blocks `outbound` tools. The default is all kinds.
