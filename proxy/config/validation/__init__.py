"""The checks of a configuration that belong to no feature. `checks` runs them all."""
