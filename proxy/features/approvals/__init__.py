"""Human approval, and all that makes a write run at most once: idempotency keys, duplicates and resumption.

They are one feature because they share one ledger, in which whoever claims a call is the one to send it.
"""
