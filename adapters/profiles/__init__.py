"""Model profiles: what one model accepts, as data. `table.py` has a row for each known quirk."""
