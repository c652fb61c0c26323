"""Refuses a call for which there can be no OAuth token, before it spends anything or waits for a person."""
