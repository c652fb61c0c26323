# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  guardrails: The [outside classifiers](../guides/guardrails.md) that read prompts, answers, tool arguments or tool results, by name. The name is also the flag that one raises.
Guardrail:
  type: "The [kind of classifier](guardrails.md#classifiers): an OpenAI-style moderation endpoint, Llama Guard or Qwen3Guard behind an upstream, or your own service."
  upstream: The upstream that serves the classifier, for `moderation` and `safety_model`. A `model` that is listed under `models` brings its own.
  model: The model's id at the upstream, or its name under `models`. Without one, a moderation endpoint uses its default.
  url: The URL that texts are posted to, for `webhook`.
  secret: The key that signs each post, for `webhook`.
  check: The [texts](guardrails.md#what-is-sent) that the classifier reads.
  system_prompt: Whether `prompts` includes the product's own instructions. Turn it off for a classifier that takes any instruction for an injection.
  agents: The agents whose calls are checked.
  tools: The tools whose arguments and results are checked.
  refuse: "What the stock policy refuses: any flagged text (`true`), only a list of categories, or nothing (`false`), which leaves it to your own rules."
  stream: Whether a streamed answer is [checked in windows](guardrails.md#streams), or held back until all of it is checked.
  window: The characters of a stream that are gathered for each check.
  timeout: How long one request to the classifier may take, including its wait for `pace`.
  breaker: When calls to a failing classifier are [paused](guardrails.md#failures).
  pace: The most requests that one process sends to the classifier. The default is `1000/s`.
  on_failure: "What happens when there is no verdict: `refuse` the call, or `flag` it as `<name>:unchecked` and let policy decide."
