"""Keeps running totals of calls and of their amounts, and gives them to policy."""
