"""Limits, budgets and runaway guards. They are one feature, since one atomic reservation checks them all."""
