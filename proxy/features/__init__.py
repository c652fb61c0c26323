"""The guards and services that hook into the pipeline, each in a folder of its own.

A folder's `feature.py` names its class as `FEATURE`, and is found by that file's name. Features never import
each other.
"""

ORDER = (
    "suspensions",  # Before all that could send or spend anything for a request. It has no `on_admit`.
    "bulkheads",  # First, so that a request which must queue has not been read yet.
    "transcripts",
    "taint",  # Before redaction, which masks the values that it recalls from earlier turns.
    "guardrails",  # Hooks on results run in reverse, so taint stores its flags, but not a withheld result's.
    "redaction",
    "ownership",
    "history",  # Before totals, which must be the last to decide whether a call is added.
    "totals",
    "breakers",  # Before quotas, so that an open breaker spends no tokens.
    "quotas",
    "tool_cache",  # Before approvals, so that a cached result is no duplicate.
    "approvals",
    "recording",
    "tracing",  # After quotas, whose usage and cost it reports.
    "shadow",
)
"""The order in which hooks are called. A feature that is not listed comes after these, and apps come last."""
