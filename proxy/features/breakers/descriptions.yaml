# The description of each key, by the class that has the key. After an edit, run `make schema`.

Upstream:
  breaker: When calls to a failing upstream are [paused](../guides/limits.md#breakers).
Model:
  breaker: The breaker settings for this model, in place of the upstream's.
Tool:
  breaker: The breaker settings for this tool, in place of the upstream's.
Breaker:
  failures: The number of failures in a row that opens the breaker.
  error_rate: The share of failures in the window that also opens the breaker.
  window: The period over which `error_rate` is counted.
  min_calls: The fewest calls in the window for `error_rate` to count. The default is four times `failures`.
  cooldown: How long the breaker stays open before it lets probes through.
  probes: The number of probe calls that the breaker lets through.
