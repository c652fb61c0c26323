"""Anthropic's Messages API, with its token count and its list of models."""
