"""`sidegate eval`: runs test cases through a temporary sidecar, and scores the results."""
