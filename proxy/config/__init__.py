"""The configuration file: its schema, its loader and its checks.

A feature or an app keeps its own keys in its folder, in `config.py`, `config_checks.py` and
`descriptions.yaml`. Only `schema.py` imports a feature; the rest finds those files through `proxy.discovery`.
"""
