"""What admin routes share: the route and access types, parameters, responses, gauges and the reader process.

The package lies below the features, so that a feature's own routes can use it.
"""
