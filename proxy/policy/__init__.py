"""Rego's input and decision, and the two engines that get from one to the other."""
