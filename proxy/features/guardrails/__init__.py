"""Sends prompts, answers, tool arguments and tool results to outside classifiers, and raises their flags."""
