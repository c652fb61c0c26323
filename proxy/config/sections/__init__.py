"""The sections of the configuration that belong to no feature, by subject. `schema.py` puts them together."""
