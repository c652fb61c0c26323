"""Evaluates live traffic by a candidate configuration too, and records where that would decide otherwise."""
