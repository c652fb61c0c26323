"""Chooses the models that may serve a request, and remembers what they need in order to take turns."""
