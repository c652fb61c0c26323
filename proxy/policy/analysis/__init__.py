"""Static analysis of Rego: what the rules read of the input, and under which conditions."""
