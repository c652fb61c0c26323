"""Documents that agents search. Nothing here is imported unless it is configured."""
