Config:
  totals: The [running totals](totals.md), by the name under which a rule finds each in `input.context.totals`.
Total:
  only: The calls that count toward the total.
  unless: The calls that are exempt from the total.
  sum: The dotted path of the argument that holds the amount. Without it, each call counts as 1.
  per: The dimensions whose values each get a total of their own. By default, all calls share one total.
  window: How long a call stays in the total.
  shown_to: Further calls whose rules can read the total. They add nothing to it.
