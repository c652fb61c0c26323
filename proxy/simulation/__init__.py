"""Decides about calls that are over, or only imagined: explain, replay, shadow and suggest."""
