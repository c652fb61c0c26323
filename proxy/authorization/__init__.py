"""Asks policy about a request and its tools, and issues the permit.

Rego decides, and this package enforces.
"""
