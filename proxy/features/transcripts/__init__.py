"""Adds to a model request's record which earlier request it continues, and its text if `audit.text` is on."""
