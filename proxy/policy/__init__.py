"""Policy's input and decision, the two engines that evaluate Rego, and the tools that build and test it."""
